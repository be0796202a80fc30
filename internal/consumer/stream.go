package consumer

import (
	"maps"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
)

// offsets remembers how far a stream has been handled, since the broker does not. Its zero value is ready for use.
type offsets struct {
	mu sync.Mutex
	// unsettled holds the offsets below next that have been delivered and have no outcome yet.
	unsettled map[int64]struct{}
	next      int64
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

// resume returns the consumer's arguments, with the first unsettled offset if there has been a delivery.
func (o *offsets) resume(configured amqp.Table) amqp.Table {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.unsettled == nil {
		return configured
	}
	from := o.next
	for offset := range o.unsettled {
		from = min(from, offset)
	}
	arguments := amqp.Table{}
	maps.Copy(arguments, configured)
	arguments[header.StreamOffset] = from
	return arguments
}
