package topology

import (
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
)

// maxName is the longest name that AMQP can encode, in bytes.
const maxName = 255

// ErrUnfit marks a queue or an exchange that exists in a form in which it would lose, strand or multiply messages.
var ErrUnfit = errors.New("it exists in a form that cannot be used")

// OnChannel runs work on a channel, for a bounded time.
type OnChannel func(ctx context.Context, work func(*amqp.Channel) error) error

// ask runs a step of Spillway's own, which leaves nothing on the channel.
func (d *Declarer) ask(ctx context.Context, work func(*amqp.Channel) error) error {
	return d.connection.Ask(ctx, work)
}

func checkQueueName(name string) error {
	if name == "" {
		return errors.New("the queue's name is empty")
	}
	return checkLengths(name)
}

func checkLengths(names ...string) error {
	for _, name := range names {
		if len(name) > maxName {
			return fmt.Errorf("the name %q is longer than %d bytes", name, maxName)
		}
	}
	return nil
}

// declare declares e, and uses as it is whatever exists in another form that works. The binding is made through onBinder.
func (d *Declarer) declare(ctx context.Context, e Endpoint, onBinder OnChannel) error {
	if err := checkLengths(e.Queue, e.Exchange, e.RoutingKey); err != nil {
		return err
	}
	if e.Arguments != nil {
		if err := d.declareQueue(ctx, e); err != nil {
			return cannotDeclare(fmt.Sprintf("queue %q", e.Queue), err)
		}
	}
	if e.Exchange == "" {
		return nil
	}
	if err := d.declareExchange(ctx, e); err != nil {
		return cannotDeclare(fmt.Sprintf("exchange %q", e.Exchange), err)
	}
	err := onBinder(ctx, e.bindAndLookUp)
	if broker.IsMissingExchange(err) {
		err = d.bindAfterDeletion(ctx, e, onBinder)
	}
	return cannotDeclare(fmt.Sprintf("the binding of queue %q to %s", e.Queue, e.Target), err)
}

// bindAndLookUp notices an exchange that was deleted under the binding.
func (e Endpoint) bindAndLookUp(channel *amqp.Channel) error {
	if err := e.bind(channel); err != nil {
		return err
	}
	return e.lookUpExchange(channel)
}

func (e Endpoint) bind(channel *amqp.Channel) error {
	return channel.QueueBind(e.Queue, e.RoutingKey, e.Exchange, false, nil)
}

func (d *Declarer) declareQueue(ctx context.Context, e Endpoint) error {
	err := d.ask(ctx, func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclare(e.Queue, true, false, false, false, e.Arguments)
		return err
	})
	if !existsInAnotherForm(err) {
		return err
	}
	if _, waits := e.Arguments[messageTTL]; waits {
		actual, _, err := d.discover(ctx, e.Queue, Form{Durable: true, Arguments: e.Arguments})
		if err != nil {
			return err
		}
		for _, name := range []string{messageTTL, DeadLetterExchange, DeadLetterRoutingKey, "x-expires"} {
			if actual.Arguments[name] != e.Arguments[name] {
				return fmt.Errorf("%w, since with its %s messages would not come back to queue %q in time; empty and delete it", ErrUnfit, name, e.Work)
			}
		}
	}
	d.infoOnce("Queue exists with other arguments, and is used as it is", "queue", e.Queue)
	return nil
}

func (d *Declarer) declareExchange(ctx context.Context, e Endpoint) error {
	d.checkExclusivesOn(ctx, e.Exchange)
	err := d.ask(ctx, func(channel *amqp.Channel) error {
		return channel.ExchangeDeclare(e.Exchange, e.exchangeType(), true, false, false, false, nil)
	})
	topicServes := !e.Keyed && (e.Work == "" || !hasWildcard(e.RoutingKey))
	switch {
	case !existsInAnotherForm(err):
		return err
	case !strings.Contains(err.Error(), "inequivalent arg 'type'"), topicServes && strings.Contains(err.Error(), "current is 'topic'"):
		return nil
	case e.Work != "":
		return fmt.Errorf("%w, since only a %s exchange leads to queue %q alone: %w", ErrUnfit, e.exchangeType(), e.Queue, err)
	}
	d.infoOnce("Exchange exists with a type that ignores routing keys, so every queue bound to it gets each parked message", "exchange", e.Exchange)
	return nil
}

// check returns an error unless the broker says that e is there, or that it will not tell this user.
func (d *Declarer) check(ctx context.Context, e Endpoint) error {
	err := d.ask(ctx, e.lookUp)
	switch {
	case err == nil, broker.HasCode(err, amqp.ResourceLocked):
		return nil
	case broker.HasCode(err, amqp.AccessRefused):
		d.infoOnce("The broker does not tell this user whether a queue exists; spillway doctor can check it", "queue", e.Queue)
		return nil
	case broker.HasCode(err, amqp.NotFound):
		return fmt.Errorf("topology.declare is off, and queue %q or the way to it has not been declared: %w", e.Queue, err)
	}
	return fmt.Errorf("cannot check queue %q: %w", e.Queue, err)
}

func (e Endpoint) lookUp(channel *amqp.Channel) error {
	if err := e.lookUpQueue(channel); err != nil || e.Exchange == "" {
		return err
	}
	return e.lookUpExchange(channel)
}

func (e Endpoint) lookUpQueue(channel *amqp.Channel) error {
	_, err := channel.QueueDeclarePassive(e.Queue, false, false, false, false, nil)
	return err
}

func (e Endpoint) lookUpExchange(channel *amqp.Channel) error {
	return channel.ExchangeDeclarePassive(e.Exchange, e.exchangeType(), false, false, false, false, nil)
}

func existsInAnotherForm(err error) bool {
	// The same code also answers an invalid argument.
	return broker.HasCode(err, amqp.PreconditionFailed) && strings.Contains(err.Error(), "inequivalent")
}

func isDeniedOrMissing(err error) bool {
	return broker.HasCode(err, amqp.AccessRefused) || broker.HasCode(err, amqp.NotFound)
}

func cannotDeclare(what string, err error) error {
	switch {
	case err == nil:
		return nil
	case broker.HasCode(err, amqp.AccessRefused):
		return fmt.Errorf("cannot declare %s: %w (grant the permission, choose names that the user "+
			"may use, or turn topology.declare off)", what, err)
	}
	return fmt.Errorf("cannot declare %s: %w", what, err)
}
