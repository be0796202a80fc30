package console

import "time"

// Forget discards what has been unused for that long.
func (c *Console) Forget(idle time.Duration) { c.forget(idle, idle, idle) }

// ForgetAllButExports does what some idle hours would do.
func (c *Console) ForgetAllButExports() { c.forget(0, 0, exportLife) }
