package errorqueue

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/time/rate"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
)

// ErrNoOrigin is why Replay keeps a message that does not say which queue it failed in. Set ReplayOptions.To.
var ErrNoOrigin = errors.New("the origin queue is not recorded")

var errSameQueue = errors.New("the destination is the queue that is being read")

// ReplayOptions adjusts Replay.
type ReplayOptions struct {
	// To is a queue that takes every message, in place of its origin.
	To string
	// Exchange is a direct exchange to publish through, for a user who may not write to the default one.
	// Each destination queue must be bound to it by its own name, and no other queue by that name.
	Exchange string
	// Rate, if above zero, is the most messages to send in a second.
	Rate float64
	// By says who replays, for the messages' History. The default is the user in the broker's URL.
	By string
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
	if err := selection.requireExplicit(); err != nil {
		return Report{}, err
	}
	if options.Rate < 0 || math.IsNaN(options.Rate) {
		return Report{}, fmt.Errorf("the rate is %v, and must be 0 or more", options.Rate)
	}
	outbox, err := q.openOutbox(ctx)
	if err != nil {
		return Report{}, err
	}
	r := &replay{
		ReplayOptions: options,
		queue:         q,
		edit:          edit,
		outbox:        outbox,
		ledger:        newLedger(options.DryRun),
		pace:          newPace(options.Rate),
		obstacles:     map[string]error{"": ErrNoOrigin, q.name: errSameQueue},
	}
	err = q.walk(ctx, selection, r.ledger, func(p *pass) (err error) {
		defer func() { err = cmp.Or(err, outbox.flush()) }()
		for msg, original := range p.selected(ctx) {
			if err := r.move(ctx, msg, original); err != nil {
				return err
			}
		}
		return nil
	})
	return r.ledger.report(), err
}

type replay struct {
	ReplayOptions
	queue  *Queue
	edit   func(body []byte) []byte
	outbox *outbox
	ledger *ledger
	pace   *rate.Limiter
	// obstacles says, for each destination met so far, why it can take nothing, if so.
	obstacles map[string]error
}

func newPace(perSecond float64) *rate.Limiter {
	if perSecond == 0 {
		return rate.NewLimiter(rate.Inf, 1)
	}
	// A twentieth of a second's worth may go together, or confirms would set the pace.
	return rate.NewLimiter(rate.Limit(perSecond), int(max(1, min(perSecond/20, maxUnconfirmed))))
}

func (r *replay) move(ctx context.Context, msg Message, original held) error {
	to := broker.Target{Exchange: r.Exchange, RoutingKey: cmp.Or(r.To, msg.Origin)}
	d := original.Delivery
	if msg.Kind == kindPoisoned {
		// The way into the poison queue must not pass for the original route.
		d.Exchange, d.RoutingKey = to.Exchange, to.RoutingKey
	}
	d.Body = r.edit(d.Body)
	entry := header.Replay{At: time.Now(), By: cmp.Or(r.By, r.queue.user), Edited: !bytes.Equal(d.Body, original.Body)}
	copied, tooLarge := r.queue.copyWhole(d, func(headers amqp.Table) {
		forgetFailure(headers)
		header.AddReplay(headers, readFailure(d.Headers), entry)
	})
	if reason := cmp.Or(r.obstacle(ctx, to.RoutingKey), tooLarge); reason != nil {
		r.ledger.keep(msg, reason)
		return nil
	}
	if r.DryRun {
		return r.ledger.remove(msg, original)
	}
	if err := r.awaitTurn(ctx); err != nil {
		return err
	}
	return r.outbox.send(ctx, to, copied, func(err error) error {
		switch {
		case err == nil:
			return r.ledger.remove(msg, original)
		case errors.Is(err, broker.ErrUnroutable), errors.Is(err, broker.ErrRefused):
			r.ledger.keep(msg, err)
			return nil
		}
		return err
	})
}

// obstacle lets a dry run foresee a missing queue. Safety rests on the confirm alone,
// so a queue that the user may not inspect gets the benefit of the doubt.
func (r *replay) obstacle(ctx context.Context, destination string) error {
	if _, known := r.obstacles[destination]; !known {
		r.obstacles[destination] = nil
		if state, err := inspect(ctx, r.queue.reading, destination); errors.Is(err, ErrNoQueue) {
			r.obstacles[destination] = err
		} else if err == nil && state.Consumers == 0 {
			r.ledger.noConsumer = append(r.ledger.noConsumer, destination)
		}
	}
	return r.obstacles[destination]
}

// awaitTurn settles what was sent before it sleeps, so that a kill in the pause duplicates nothing.
func (r *replay) awaitTurn(ctx context.Context) error {
	if r.pace.Allow() {
		return nil
	}
	if err := r.outbox.flush(); err != nil {
		return err
	}
	return r.pace.Wait(ctx)
}
