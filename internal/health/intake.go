package health

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// PausedProperty is the client property in which a process lists the queues that it has paused by hand, and has no consumer on.
const PausedProperty = "paused_queues"

// Intake says how a subscription stands with the broker.
type Intake struct {
	Queue string
	// HasConsumer is set while the broker may count the subscription as a consumer of the queue.
	HasConsumer bool
	// Standby is set while it waits for its turn as the one active consumer, and Down while it fails to consume.
	Standby, Down bool
	// Unstoppable is why no pause or limit holds its messages back, or nil.
	Unstoppable error
	// OfPartitions is set for the intake of a partition, and is their number.
	OfPartitions int
	// Held is nil for a queue that holds no keys, and on all but one of a subscription's intakes.
	Held *HeldKeys
}

// HeldKeys describes the keys of a whole queue, in any replica, that wait for a parked or delayed message.
type HeldKeys struct {
	Count int
	// Since is when the oldest was first held, or zero.
	Since time.Time
}

// Intakes lists a preset's subscriptions, on either subscriber. Its zero value is ready for use.
type Intakes struct {
	mu    sync.Mutex
	lists map[*func() []Intake]struct{}
}

// Watch adds the subscriptions that list returns, until stop is called. The function must not block.
func (i *Intakes) Watch(list func() []Intake) (stop func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.lists == nil {
		i.lists = map[*func() []Intake]struct{}{}
	}
	i.lists[&list] = struct{}{}
	return func() {
		i.mu.Lock()
		defer i.mu.Unlock()
		delete(i.lists, &list)
	}
}

// All returns them in no order.
func (i *Intakes) All() (all []Intake) {
	i.mu.Lock()
	lists := slices.Collect(maps.Keys(i.lists))
	i.mu.Unlock()
	for _, list := range lists {
		all = append(all, (*list)()...)
	}
	return all
}
