package topology

import (
	"context"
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

// CancelWasTimeout reports whether the broker has just cancelled a consumer of this queue for the consumer timeout.
// From RabbitMQ 4.3 on it does that, and gives no reason. The only other reason is that the queue is gone.
func (d *Declarer) CancelWasTimeout(ctx context.Context, plan *Plan, queue string) bool {
	if !plan.traits.since43.Load() || plan.IsStream() {
		return false
	}
	// A queue that is being deleted can still be found, but has neither messages nor consumers.
	var inUse atomic.Bool
	err := d.ask(ctx, func(channel *amqp.Channel) error {
		state, err := channel.QueueDeclarePassive(queue, false, false, false, false, nil)
		inUse.Store(state.Messages+state.Consumers > 0)
		return err
	})
	return err == nil && inUse.Load() || broker.HasCode(err, amqp.AccessRefused)
}
