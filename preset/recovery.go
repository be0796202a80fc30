package preset

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/recoverer"
)

// Recovery is one of the preset's own recoverers. It serves as a setting, and as
// a [recoverer.Recoverer] that a recoverer of yours can chain or call under [Preset.Middleware].
type Recovery string

const (
	// Republish parks the message in the error queue, or in the dead-letter queue if that fails.
	Republish Recovery = "republish"
	// Reject parks it through the work queue's dead-letter exchange: the one in the amqp.Config, or else the preset's.
	Reject Recovery = "reject"
	// Requeue sends it back to its queue after a pause. A message that always fails comes back for ever.
	Requeue Recovery = "requeue"
)

// Recover disposes of the delivery that ctx belongs to.
func (r Recovery) Recover(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
	d := deliveryIn(ctx)
	switch {
	case !oneOf(r, Republish, Reject, Requeue):
		return recoverer.Verdict{}, fmt.Errorf("there is no recovery %q", string(r))
	case r == Requeue:
		return recoverer.Verdict{Outcome: recoverer.Requeued}, nil
	case d == nil:
		return recoverer.Verdict{}, fmt.Errorf("the recovery %q works only under Preset.Middleware", string(r))
	case d.route.parked:
		return d.moveOn(ctx, failure)
	case r == Republish:
		return recoverer.Chain(d.parkAt(d.route.errors, recoverer.Republished), d.deadLetter()).Recover(ctx, failure)
	case d.preset.settings.BrokerReject && d.own != nil && !d.own.Suspect:
		d.own.RejectOnAck()
		return recoverer.Verdict{Outcome: recoverer.Rejected, Destination: "the queue's dead-letter route"}, nil
	}
	return d.deadLetter().Recover(ctx, failure)
}

// deadLetter follows the broker's rule for a queue's own dead-letter exchange, and falls back on the preset's.
func (d *delivery) deadLetter() recoverer.Recoverer {
	ours := d.parkAt(d.route.deadLetter, recoverer.Rejected)
	theirs, ok := d.route.theirDeadLetter(d.raw.RoutingKey)
	if !ok {
		return ours
	}
	return recoverer.Chain(recoverer.Func(func(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
		// That exchange may lead straight back to this queue.
		if _, again := d.raw.Headers[header.Kind]; again && !d.state.Wait(ctx, d.pause) {
			return recoverer.Verdict{Outcome: recoverer.Requeued}, nil
		}
		return d.parkAt(topology.Endpoint{Target: theirs}, recoverer.Rejected).Recover(ctx, failure)
	}), ours)
}

func (d *delivery) parkAt(to topology.Endpoint, outcome recoverer.Outcome) recoverer.Func {
	return func(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
		return d.park(ctx, to, outcome, func(headers amqp091.Table) {
			d.record(failure).Write(headers)
			delete(headers, header.MovedFrom)
		})
	}
}

// moveOn is for a consumer of a parking queue. The message moves to the other one, once, and keeps its first failure.
func (d *delivery) moveOn(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
	to, outcome := d.route.errors, recoverer.Republished
	if to.Queue == d.route.queue {
		to, outcome = d.route.deadLetter, recoverer.Rejected
	}
	if _, moved := d.raw.Headers[header.MovedFrom]; moved || to.Queue == d.route.queue {
		return recoverer.Verdict{}, errors.New("the message is parked already, and stays here so as not to go in circles")
	}
	record := wire.ParkedFailure(d.raw.Headers)
	if record.Kind == "" {
		record = d.record(failure)
	}
	return d.park(ctx, to, outcome, func(headers amqp091.Table) {
		record.Write(headers)
		headers[header.MovedFrom] = d.route.queue
	})
}

func (d *delivery) park(ctx context.Context, to topology.Endpoint, outcome recoverer.Outcome, edit func(amqp091.Table)) (recoverer.Verdict, error) {
	copied, whole := d.preset.copyOf(d.raw, func(headers amqp091.Table) {
		headers[header.RetryCount] = int64(d.retries())
		edit(headers)
	})
	if err := d.preset.send(ctx, to, copied); err != nil {
		return recoverer.Verdict{}, err
	}
	destination := cmp.Or(to.Queue, to.String())
	if !whole {
		d.preset.logger.Error("Parked copy lacks some headers",
			guard.Loggable(fmt.Errorf("these did not fit in a frame: %s", copied.Headers[header.Dropped])),
			watermill.LogFields{"handler_name": d.handler, "destination": text.Line(destination, 255)})
	}
	return recoverer.Verdict{Outcome: outcome, Destination: destination}, nil
}

func (d *delivery) record(failure recoverer.Failure) header.Failure {
	reason, stack := guard.Describe(failure.Err)
	if !d.preset.settings.StackTraces {
		stack = ""
	}
	return header.Failure{
		Queue:    d.route.queue,
		Topic:    failure.Topic,
		Handler:  failure.Handler,
		Kind:     string(failure.Kind),
		Error:    reason,
		Stack:    stack,
		Attempts: failure.Attempts,
		FirstAt:  failure.FirstFailedAt,
		LastAt:   failure.LastFailedAt,
	}
}
