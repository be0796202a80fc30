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

func (c *clock) After(d time.Duration) <-chan time.Time {
	elapsed := make(chan time.Time, 1)
	elapsed <- c.advance(d)
	return elapsed
}

func (c *clock) advance(d time.Duration) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(d)
	return c.now
}
