package stock

import (
	"errors"
	"maps"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/header"
)

var errStreamShared = errors.New("resuming needs a subscriber on a Config of its own that subscribes once, or Preset.NewSubscriber")

// streamResumer makes the subscriber resume a stream at its latest message, by writing that offset into the consumer's arguments.
// All of a subscriber's subscriptions share those, so it works for a single one only.
type streamResumer struct {
	mu               sync.Mutex
	configured, live amqp.Table
	subscribes       int
	// acked is the signal of the message at offset, and nil before the first.
	offset int64
	acked  <-chan struct{}
}

func (r *streamResumer) arguments(configured amqp.Table) amqp.Table {
	r.configured, r.live = configured, amqp.Table{}
	maps.Copy(r.live, configured)
	return r.live
}

func (r *streamResumer) noteSubscribe() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.subscribes++; r.acked != nil {
		r.acked = nil
		delete(r.live, header.StreamOffset)
		maps.Copy(r.live, r.configured)
	}
}

func (r *streamResumer) canResume() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.subscribes == 1
}

// isRepeat notes an arrival, and reports whether it is the message at which a stream has resumed, and was handled before.
// It runs on the goroutine that reads the arguments.
func (r *streamResumer) isRepeat(a *arrival) bool {
	if a.Queue == nil || !a.Queue.IsStream() {
		return false
	}
	offset, ok := a.Raw.Headers[header.StreamOffset].(int64)
	r.mu.Lock()
	defer r.mu.Unlock()
	if !ok || r.subscribes != 1 {
		return false
	}
	if offset == r.offset && flow.Closed(r.acked) {
		return true
	}
	r.live[header.StreamOffset], r.offset, r.acked = offset, offset, a.Message.Acked()
	return false
}
