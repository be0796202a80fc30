package stock

import (
	"errors"
	"maps"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/wire"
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
	// startedAt is when the subscription began, if it is to a stream. deleted is set until a new stream has been prepared.
	startedAt time.Time
	deleted   bool
}

func (r *streamResumer) arguments(configured amqp.Table) amqp.Table {
	r.configured, r.live = configured, amqp.Table{}
	maps.Copy(r.live, configured)
	return r.live
}

func (r *streamResumer) noteSubscribe() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.subscribes++; !r.startedAt.IsZero() {
		r.startedAt = time.Time{}
		r.reset()
	}
}

func (r *streamResumer) reset() {
	r.acked, r.deleted = nil, false
	delete(r.live, header.StreamOffset)
	maps.Copy(r.live, r.configured)
}

// noteCancel is for a stream that was deleted, which is when the broker cancels its consumers. A new one counts from 0.
func (r *streamResumer) noteCancel() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deleted = true
}

// notePrepared is called when a stream is ready, on the goroutine that reads the arguments.
func (r *streamResumer) notePrepared() {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.subscribes != 1:
	case r.startedAt.IsZero():
		r.startedAt = time.Now()
	default:
		if r.deleted {
			r.reset()
		}
		r.resumeFromStart()
	}
}

// noteReconnect is called while the subscriber waits for its connection, after which it may consume without preparing.
func (r *streamResumer) noteReconnect() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.resumeFromStart()
}

// resumeFromStart is for a stream that has delivered nothing yet, and so has given no offset.
func (r *streamResumer) resumeFromStart() {
	if !r.startedAt.IsZero() && r.acked == nil && wire.StartsAtEnd(r.live) {
		r.live[header.StreamOffset] = r.startedAt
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
