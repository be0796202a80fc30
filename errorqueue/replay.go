package errorqueue

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/wire"
)

var (
	// ErrUnreadable is why Replay keeps a message that has UnreadableHeaders. Set ReplayOptions.MoveUnreadable.
	ErrUnreadable = errors.New("the Go client can neither read nor write some of the headers")
	// ErrTooLarge is why Replay keeps a message whose body the broker no longer takes.
	ErrTooLarge = errors.New("the body is larger than the broker's max_message_size")
)

// ReplayOptions adjusts Replay and ReplayEdited.
type ReplayOptions struct {
	// To is a queue that takes every message, in place of its origin.
	To string
	// Exchange is a direct exchange to publish through, for a user who may not write to the default one.
	// Each destination queue must be bound to it by its own name, and no other queue by that name.
	Exchange string
	// Rate, if above zero, is the most messages to send in a second.
	Rate float64
	// MaxHold is how long a slow replay may hold the messages that it passes over, before it hands them back
	// and reads the queue again. Keep it under the broker's consumer timeout. The default is at most 10 minutes.
	MaxHold time.Duration
	// By says who replays, for the messages' History. The default is the user in the broker's URL.
	By string
	// MoveUnreadable sends a message that has UnreadableHeaders, with those as text in one other header.
	MoveUnreadable bool
	// DryRun reports what would be replayed, and changes nothing.
	DryRun bool
}

// Replay sends each selected message back to the queue that it failed in, and to no other, with a fresh
// retry budget. It removes a message only once the broker has confirmed that its copy is in that queue,
// so a crash can duplicate messages and cannot lose one. A message that fails again meanwhile is not sent twice.
//
// A message that cannot go stays where it is, and is no error: look at the Report's Kept.
// If ctx is cancelled, the copies already sent are seen through.
func (q *Queue) Replay(ctx context.Context, selection Selection, options ReplayOptions) (Report, error) {
	return q.replay(ctx, selection, options, func(body []byte) []byte { return body })
}

// ReplayEdited is Replay for the one message with the given ID, whose copy gets body in place of its own.
// The original stays as it is until the broker has confirmed that copy. An ID is derived from the content,
// so if the message has changed or left since it was read, the error wraps ErrNoMessage.
func (q *Queue) ReplayEdited(ctx context.Context, id string, body []byte, options ReplayOptions) (Report, error) {
	return q.replay(ctx, Selection{Exactly: []string{id}}, options, func([]byte) []byte { return body })
}

func (q *Queue) replay(ctx context.Context, selection Selection, options ReplayOptions, edit func(body []byte) []byte) (Report, error) {
	if err := cmp.Or(selection.requireExplicit(), options.validate()); err != nil {
		return Report{}, err
	}
	outbox, err := q.openOutbox(ctx)
	if err != nil {
		return Report{}, err
	}
	unlock, err := q.lock(ctx)
	if err != nil {
		return Report{}, err
	}
	defer unlock()
	r := &replayer{
		ReplayOptions: options,
		queue:         q,
		edit:          edit,
		outbox:        outbox,
		ledger:        newLedger(options.DryRun),
		pace:          newPace(options.Rate, options.MaxHold),
		destinations:  map[string]*destination{},
		keys:          q.newKeyLists(options.Exchange),
	}
	defer r.keys.close()
	err = r.run(ctx, selection)
	return r.ledger.report(), err
}

func (o ReplayOptions) validate() error {
	switch {
	case o.Rate < 0 || math.IsNaN(o.Rate):
		return fmt.Errorf("the rate is %v, and must be 0 or more", o.Rate)
	case o.MaxHold < 0:
		return fmt.Errorf("the longest hold is %s, and must not be negative", o.MaxHold)
	}
	return nil
}

type replayer struct {
	ReplayOptions
	queue        *Queue
	edit         func(body []byte) []byte
	outbox       *outbox
	ledger       *ledger
	pace         *pace
	destinations map[string]*destination
	keys         *keyLists
}

// run makes one pass, and if that would hold messages too long, more for exactly those that it had selected.
func (r *replayer) run(ctx context.Context, selection Selection) error {
	for {
		var postponed []string
		r.pace.beginRound()
		err := r.queue.runPass(ctx, selection, r.ledger, func(p *pass) (err error) {
			postponed, err = r.round(ctx, p)
			return cmp.Or(err, r.outbox.flush())
		})
		r.pace.endRound()
		if err != nil || len(postponed) == 0 {
			return cmp.Or(err, missingError(r.ledger.missing))
		}
		if err := sleep(ctx, r.pace.delay()); err != nil {
			return err
		}
		selection = Selection{Exactly: postponed}
	}
}

func (r *replayer) round(ctx context.Context, p *pass) (postponed []string, err error) {
	if !r.DryRun {
		p.browser.batchLimit = r.pace.batchLimit()
	}
	for msg, original := range p.selected(ctx) {
		// Another round is another look, which a queue near its delivery limit cannot spare.
		if len(postponed) > 0 || r.pace.holdsTooLong(cmp.Or(p.leftSince, original.since), p.browser.traits) && !p.limit.isNear() {
			p.leave(original)
			postponed = append(postponed, msg.ID)
			err = r.outbox.flush()
		} else {
			err = r.move(ctx, p, msg, original)
		}
		if err != nil {
			return nil, err
		}
	}
	return postponed, nil
}

func (r *replayer) move(ctx context.Context, p *pass, msg Message, original held) error {
	byName := broker.Target{Exchange: r.Exchange, RoutingKey: cmp.Or(r.To, msg.Origin)}
	to := r.destination(ctx, byName.RoutingKey)
	copied, uncopied := r.copy(msg, byName)
	// conclude removes the original if there is no reason to keep it.
	conclude := func(reason error) error {
		if reason != nil {
			p.leave(original)
			r.ledger.keep(msg, reason)
			return nil
		}
		if to.noConsumer && !slices.Contains(r.ledger.noConsumer, byName.RoutingKey) {
			r.ledger.noConsumer = append(r.ledger.noConsumer, byName.RoutingKey)
		}
		if msg.MayHoldKey() && byName.RoutingKey != msg.Origin {
			r.queue.warn(fmt.Errorf("message %s goes to another queue, so a key that it holds in %.300q stays held until it is released", msg.ID, msg.Origin))
		}
		return r.ledger.remove(msg, original)
	}
	if reason := cmp.Or(to.obstacle, uncopied); reason != nil || r.DryRun {
		return conclude(reason)
	}
	// A message that the broker has taken back could not be removed, so it must not be sent.
	if err := cmp.Or(r.awaitTurn(ctx), p.browser.check()); err != nil {
		return err
	}
	noteReplay := func() {}
	if byName.RoutingKey == msg.Origin {
		noteReplay = r.keys.beforeReplay(ctx, msg)
	}
	return r.send(ctx, to, byName, copied, func(err error) error {
		switch {
		case err == nil:
			noteReplay()
			return conclude(nil)
		case errors.Is(err, broker.ErrTooLarge):
			return conclude(ErrTooLarge)
		case errors.Is(err, broker.ErrUnroutable), errors.Is(err, broker.ErrRefused):
			return conclude(err)
		}
		return err
	})
}

func (r *replayer) destination(ctx context.Context, name string) *destination {
	if r.destinations[name] == nil {
		r.destinations[name] = r.queue.survey(ctx, name)
	}
	return r.destinations[name]
}

// copy returns what to send in place of msg, or why there is no such thing.
func (r *replayer) copy(msg Message, to broker.Target) (amqp.Publishing, error) {
	if len(msg.UnreadableHeaders) > 0 && !r.MoveUnreadable {
		return amqp.Publishing{}, ErrUnreadable
	}
	d := msg.Delivery
	if msg.Kind == kindPoisoned || msg.Kind == kindExternal {
		// The way into the parking queue must not pass for the original route.
		d.Exchange, d.RoutingKey = to.Exchange, to.RoutingKey
	}
	d.Body = r.edit(d.Body)
	entry := header.Replay{At: time.Now(), By: cmp.Or(r.By, r.queue.user), Edited: !bytes.Equal(d.Body, msg.Delivery.Body)}
	return r.queue.copyWhole(d, func(headers amqp.Table) {
		forgetFailure(headers)
		header.AddReplay(headers, readFailure(d.Headers), entry)
	})
}

// send publishes through the destination's return exchange, or by its name if it has none that can be used.
func (r *replayer) send(ctx context.Context, to *destination, byName broker.Target, copied amqp.Publishing, settle func(error) error) error {
	_, key := wire.OriginalRoute(amqp.Delivery{Headers: copied.Headers})
	if to.returnExchange == "" || !isShortString(key) {
		return r.outbox.send(ctx, byName, copied, settle)
	}
	err := r.outbox.send(ctx, broker.Target{Exchange: to.returnExchange, RoutingKey: key}, copied, func(err error) error {
		if isClosedRoute(err) {
			to.returnExchange = ""
			err = r.outbox.publish(ctx, byName, copied)()
		}
		return settle(err)
	})
	// The first message finds out for the others whether the exchange can be used.
	if !to.tried {
		to.tried = true
		return cmp.Or(err, r.outbox.flush())
	}
	return err
}

// awaitTurn settles what was sent before it sleeps, so that a kill in the pause duplicates nothing.
func (r *replayer) awaitTurn(ctx context.Context) error {
	if r.pace.delay() > 0 {
		if err := r.outbox.flush(); err != nil {
			return err
		}
		delay := r.pace.delay()
		if err := sleep(ctx, delay); err != nil {
			return err
		}
		r.pace.slept += delay
	}
	r.pace.takeTurn()
	return ctx.Err()
}
