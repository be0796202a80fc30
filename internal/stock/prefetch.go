package stock

import (
	"cmp"
	"sync"
	"time"
)

const (
	// unlimitedPrefetch is what a quorum queue makes of a prefetch of 0.
	unlimitedPrefetch = 2000
	// idleAfter is the gap between two messages which shows that the second has not waited in the prefetch.
	idleAfter = time.Second
)

// prefetchClock estimates how long ago the broker sent the message that is being handled, which is when its consumer timeout began.
// The subscriber shows a message only when its turn has come. By then it may have waited for as many others as the prefetch holds.
type prefetchClock struct {
	mu sync.Mutex
	// spent is a ring of the time that each of those took, with the oldest at next once it is full.
	spent                []time.Duration
	next                 int
	startedAt, stoppedAt time.Time
}

func (c *prefetchClock) start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.startedAt = time.Now(); c.startedAt.Sub(c.stoppedAt) > idleAfter {
		c.spent, c.next = c.spent[:0], 0
	}
}

func (c *prefetchClock) stop(prefetch int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stoppedAt = time.Now()
	switch took, ahead := c.stoppedAt.Sub(c.startedAt), cmp.Or(prefetch, unlimitedPrefetch)-1; {
	case len(c.spent) < ahead:
		c.spent = append(c.spent, took)
	case ahead > 0:
		c.spent[c.next], c.next = took, (c.next+1)%ahead
	}
}

func (c *prefetchClock) sinceDelivery() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	total := time.Since(c.startedAt)
	for _, took := range c.spent {
		total += took
	}
	return total
}
