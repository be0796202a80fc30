package console

import "time"

// Forget discards what has been unused for that long.
func (c *Console) Forget(idle time.Duration) { c.forget(idle, idle) }
