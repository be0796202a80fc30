package spillwaytest

import (
	"sync"
	"time"
)

// clock moves only when something waits on it, and then at once.
type clock struct {
	mu  sync.Mutex
	now time.Time
}

func (c *clock) Now() time.Time { return c.advance(0) }

func (c *clock) AfterFunc(d time.Duration, f func()) (stop func() bool) {
	c.advance(d)
	go f()
	return func() bool { return false }
}

func (c *clock) advance(d time.Duration) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(d)
	return c.now
}
