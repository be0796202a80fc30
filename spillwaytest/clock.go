package spillwaytest

import (
	"slices"
	"sync"
	"time"
)

// clock moves only when it is told to.
type clock struct {
	mu  sync.Mutex
	now time.Time
	// timers is in the order of time.
	timers []*timer
}

type timer struct {
	at   time.Time
	fire func()
}

func (c *clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

func (c *clock) AfterFunc(d time.Duration, f func()) (stop func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &timer{c.now.Add(max(d, 0)), f}
	c.timers = append(c.timers, t)
	slices.SortStableFunc(c.timers, func(a, b *timer) int { return a.at.Compare(b.at) })
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		before := len(c.timers)
		c.timers = slices.DeleteFunc(c.timers, func(other *timer) bool { return other == t })
		return len(c.timers) < before
	}
}

// step moves on to the next timer, and fires it. If none is due by the limit, which may be zero for none, it moves there and reports false.
func (c *clock) step(limit time.Time) bool {
	c.mu.Lock()
	if len(c.timers) == 0 || !limit.IsZero() && c.timers[0].at.After(limit) {
		defer c.mu.Unlock()
		if !limit.IsZero() {
			c.now = limit
		}
		return false
	}
	next := c.timers[0]
	c.now, c.timers = next.at, c.timers[1:]
	c.mu.Unlock()
	next.fire()
	return true
}
