package topology

import (
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
)

// traits are what decides how the broker treats a work queue's consumers and priorities. Declaring corrects them.
type traits struct {
	singleActive, hasMaxPriority atomic.Bool
	// since43 is set on RabbitMQ 4.3 and later, whose quorum queues have strict priorities and time their consumers themselves.
	since43 atomic.Bool
}

func (t *traits) readArguments(arguments amqp.Table) {
	t.singleActive.Store(arguments[SingleActiveConsumer] == true)
	t.hasMaxPriority.Store(arguments["x-max-priority"] != nil)
}

// HasSingleActiveConsumer reports whether the queue is known to deliver to one consumer at a time.
func (p *Plan) HasSingleActiveConsumer() bool { return p.traits.singleActive.Load() }

// LowestPriority returns the priority that puts a message behind the others. That is 0, which the client sends as
// no priority, except in a quorum queue of RabbitMQ 4.3: there a message with none has 4.
func (p *Plan) LowestPriority() uint8 {
	if p.traits.since43.Load() && (p.IsQuorum() || !p.traits.hasMaxPriority.Load()) {
		return 1
	}
	return 0
}

// CancelWasTimeout reports whether the broker has just cancelled a consumer for the consumer timeout. RabbitMQ 4.3 does that, and
// gives no reason. The only other reason is that the queue is gone, which count shows: one that is still being deleted has nothing.
func (p *Plan) CancelWasTimeout(count func() (amqp.Queue, error)) bool {
	if !p.traits.since43.Load() || p.IsStream() {
		return false
	}
	queue, err := count()
	return queue.Messages+queue.Consumers > 0 || broker.HasCode(err, amqp.AccessRefused)
}
