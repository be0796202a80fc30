package consumer

import (
	"maps"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/wire"
)

// offsets remembers how far a stream has been handled, since the broker does not. Its zero value is ready for use.
type offsets struct {
	mu sync.Mutex
	// unsettled holds the offsets below next that have been delivered and have no outcome yet.
	unsettled map[int64]struct{}
	next      int64
	// startedAt is when the first session began to consume, or would have.
	startedAt time.Time
}

func offsetOf(raw *amqp.Delivery) int64 {
	offset, _ := raw.Headers[header.StreamOffset].(int64)
	return offset
}

// open notes a delivery, and reports false if an earlier session has settled that message.
func (o *offsets) open(raw *amqp.Delivery) bool {
	offset := offsetOf(raw)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.unsettled == nil {
		o.unsettled = map[int64]struct{}{}
	}
	if offset >= o.next {
		o.unsettled[offset], o.next = struct{}{}, offset+1
	}
	_, open := o.unsettled[offset]
	return open
}

func (o *offsets) settle(raw *amqp.Delivery) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.unsettled, offsetOf(raw))
}

// forget is for a stream that was deleted, which is when the broker cancels its consumers. A new one counts from 0.
func (o *offsets) forget() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unsettled, o.next = nil, 0
}

// noteLateStart is for a subscription that has begun without a session, as under a pause. What is published from now on is its own.
func (o *offsets) noteLateStart() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.startedAt.IsZero() {
		o.startedAt = time.Now()
	}
}

// resume returns the arguments for a consumer that is about to start.
func (o *offsets) resume(configured amqp.Table) amqp.Table {
	o.mu.Lock()
	defer o.mu.Unlock()
	arguments := amqp.Table{}
	maps.Copy(arguments, configured)
	switch {
	case o.unsettled != nil:
		from := o.next
		for offset := range o.unsettled {
			from = min(from, offset)
		}
		arguments[header.StreamOffset] = from
	case o.startedAt.IsZero():
		o.startedAt = time.Now()
	case wire.StartsAtEnd(configured):
		arguments[header.StreamOffset] = o.startedAt
	}
	return arguments
}
