package consumer

import (
	"sync"
	"time"
)

// active holds the deliveries that the router has. Its zero value is ready for use.
// It outlives a session, because a handler that ignores its context keeps its place when its channel is gone.
type active struct {
	mu         sync.Mutex
	deliveries map[*delivery]struct{}
}

func (a *active) add(d *delivery) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.deliveries == nil {
		a.deliveries = map[*delivery]struct{}{}
	}
	a.deliveries[d] = struct{}{}
}

func (a *active) remove(d *delivery) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.deliveries, d)
}

// chargeOverdue counts a failed attempt for each delivery that has outlasted the consumer timeout, and removes and returns those.
func (a *active) chargeOverdue(timeout time.Duration) (overdue []*delivery) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for d := range a.deliveries {
		if d.ChargeTimeout(timeout) {
			overdue = append(overdue, d)
			delete(a.deliveries, d)
		}
	}
	return overdue
}
