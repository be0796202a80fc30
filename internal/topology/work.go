package topology

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
)

// suggestedPriority outranks the catch-all policies that hosted brokers have. Only the highest policy applies to a queue.
const suggestedPriority = 100

// WorkQueue is the user's own way to declare a work queue.
type WorkQueue struct {
	VirtualHost                    string
	Durable, AutoDelete, Exclusive bool
	// BoundTo is the queue's binding in the user's config, if it has one, and ExchangeType the type of that exchange.
	BoundTo      broker.Target
	ExchangeType string

	// Build declares the queue with the given arguments, and whatever goes with it.
	Build func(*amqp.Channel, amqp.Table) error
	// Bind does the same but for the queue itself.
	Bind func(*amqp.Channel) error
	// OnOwnChannel runs work on the subscriber's channel. It is used only where no refusal is expected.
	OnOwnChannel OnChannel
}

func (d *Declarer) prepareWorkQueue(ctx context.Context, plan *Plan, q WorkQueue) error {
	if !d.mayDeclare {
		d.describe(plan, q, false, header.String(plan.wanted[QueueType]))
		return nil
	}
	var err error
	if d.visible(ctx, plan.Queue) {
		err = d.adopt(ctx, plan, q)
	} else {
		// An exclusive queue belongs to the connection that declares it.
		err = q.OnOwnChannel(ctx, func(channel *amqp.Channel) error { return q.Build(channel, plan.wanted) })
	}
	if err != nil {
		return cannotDeclare(fmt.Sprintf("queue %q", plan.Queue), err)
	}
	if !d.visible(ctx, plan.Queue) {
		d.describe(plan, q, false, Classic)
		return nil
	}
	return cannotDeclare(fmt.Sprintf("queue %q", plan.Queue), d.correct(ctx, plan, q))
}

// correct adapts the plan to the work queue as it is. Only the broker knows, since a user's builder may ignore the arguments that it is given.
func (d *Declarer) correct(ctx context.Context, plan *Plan, q WorkQueue) error {
	actual, adopted, err := d.discover(ctx, plan.Queue, Form{q.Durable, q.AutoDelete, plan.wanted})
	if err != nil {
		return err
	}
	_, routed := actual.Arguments[DeadLetterExchange]
	kind := header.String(actual.Arguments[QueueType])
	if !routed || plan.UsesKeyLog() || plan.Ordered {
		if kind, err = d.typeOf(ctx, plan.Queue, actual); err != nil {
			return err
		}
	}
	plan.correct(actual.Arguments, kind)
	switch {
	case !routed:
		d.describe(plan, q, adopted, kind)
	case adopted:
		d.infoOnce("Queue exists with other arguments, and is used as it is", "queue", plan.Queue)
	}
	return nil
}

func (d *Declarer) visible(ctx context.Context, queue string) bool {
	err := d.ask(ctx, Endpoint{Queue: queue}.lookUp)
	return !broker.HasCode(err, amqp.NotFound) && !broker.HasCode(err, amqp.ResourceLocked)
}

// adopt runs the user's builder if the existing queue has arguments that it could be given, and otherwise only binds the queue.
func (d *Declarer) adopt(ctx context.Context, plan *Plan, q WorkQueue) error {
	for _, arguments := range []amqp.Table{plan.wanted, plan.Arguments} {
		err := d.connection.Do(ctx, func(channel *amqp.Channel) error { return q.Build(channel, arguments) })
		if !existsInAnotherForm(err) {
			return err
		}
	}
	return d.connection.Do(ctx, q.Bind)
}

// describe logs, once, what the broker may do to a queue that is not known to have a dead-letter route.
func (d *Declarer) describe(plan *Plan, q WorkQueue, adopted bool, kind string) {
	_, routed := plan.wanted[DeadLetterExchange]
	if plan.IsParking || kind == Stream || routed && !adopted && d.mayDeclare || !d.firstTime("dead-letter route", plan.Queue) {
		return
	}
	var risk string
	switch {
	case plan.BrokerReject:
		risk = "broker-reject destroys each rejected message"
	case kind == Quorum:
		risk = "the broker drops a message that crashes or restarts have returned more often than the delivery limit"
	}
	fields := watermill.LogFields{"queue": plan.Queue, "policy": fmt.Sprintf(
		`rabbitmqctl set_policy -p '%s' --priority %d --apply-to queues '%s' '^%s$' '{"dead-letter-exchange":%q,"dead-letter-routing-key":%q}'`,
		q.VirtualHost, suggestedPriority, plan.Queue+"-dead-letter", regexp.QuoteMeta(plan.Queue), plan.DeadLetter.Exchange, plan.DeadLetter.RoutingKey)}
	switch {
	case routed && !adopted:
		if risk != "" {
			d.infoOnce("Queue is taken to have the dead-letter route that Definitions gives it; spillway doctor can check that", "queue", plan.Queue)
		}
	case risk != "":
		d.logger.Error("Queue is not known to have a dead-letter route; a policy gives it one, in place of any broader policy",
			errors.New("without a route, "+risk), fields)
	case adopted:
		d.logger.Info("Queue exists without the dead-letter arguments, and is used as it is; "+
			"a policy makes the broker keep what it would drop", fields)
	}
}
