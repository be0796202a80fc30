package topology

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// On RabbitMQ 4, a binding that is made while its exchange is being deleted can be stored and never route.
// Making the same binding again then changes nothing, and unbinding first would break a binding that does route.
// A spare binding differs by an argument that no exchange reads. A queue with both still gets each message once.

// SpareArguments returns the arguments of a spare binding.
func SpareArguments() amqp.Table { return amqp.Table{"x-spillway-spare": true} }

// BindSpare is for an endpoint that has been bound, and that a message has still not reached.
func (d *Declarer) BindSpare(ctx context.Context, e Endpoint) error {
	if !d.mayDeclare || e.Exchange == "" {
		return nil
	}
	return cannotDeclare(fmt.Sprintf("a spare binding of queue %q to %s", e.Queue, e.Target), d.ask(ctx, e.bindSpare))
}

func (e Endpoint) bindSpare(channel *amqp.Channel) error {
	return channel.QueueBind(e.Queue, e.RoutingKey, e.Exchange, false, SpareArguments())
}

// bindAfterDeletion is for an exchange that has gone while e was being declared.
func (d *Declarer) bindAfterDeletion(ctx context.Context, e Endpoint, onBinder OnChannel) error {
	d.doubtBindingsOf(e.Exchange)
	if err := d.declareExchange(ctx, e); err != nil {
		return err
	}
	return onBinder(ctx, func(channel *amqp.Channel) error { return errors.Join(e.bind(channel), e.bindSpare(channel)) })
}

// doubtBindingsOf is for an exchange that was found missing. Any replica may have bound a queue to the exchange as it went,
// and no publish would show that for the queues that the broker dead-letters to.
func (d *Declarer) doubtBindingsOf(exchange string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, known := range d.endpoints {
		if known.Exchange == exchange && !known.exclusive {
			known.doubted = true
			d.endpoints[id] = known
		}
	}
}

func (d *Declarer) bindSpareIfDoubted(ctx context.Context, e Endpoint) error {
	d.mu.RLock()
	doubted := d.endpoints[e.id()].doubted
	d.mu.RUnlock()
	if !doubted {
		return nil
	}
	if err := d.BindSpare(ctx, e); err != nil {
		return err
	}
	d.change(e.id(), func(known *knownEndpoint) { known.doubted = false })
	return nil
}
