package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/mover"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/recoverer"
)

// Republish parks the delivery that ctx belongs to in the error queue or, if that fails, as Reject does.
func Republish(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
	switch _, d := deliveryIn(ctx); {
	case d == nil:
		return recoverer.Verdict{}, errors.New(`the recovery "republish" works only under Preset.Middleware`)
	case d.Queue.IsParking:
		return d.parkElsewhere(ctx, failure)
	default:
		return recoverer.Chain(d.parkAt(d.Queue.Errors, recoverer.Republished), recoverer.Func(d.deadLetter)).Recover(ctx, failure)
	}
}

// Reject parks the delivery that ctx belongs to through its queue's dead-letter exchange.
func Reject(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
	switch _, d := deliveryIn(ctx); {
	case d == nil:
		return recoverer.Verdict{}, errors.New(`the recovery "reject" works only under Preset.Middleware`)
	case d.Queue.IsParking:
		return d.parkElsewhere(ctx, failure)
	// A stream ignores a reject.
	case d.Queue.BrokerReject && !d.Queue.IsStream() && d.OnOwnChannel && !flow.Closed(d.Message.Acked()):
		d.rejected.Store(true)
		return recoverer.Verdict{Outcome: recoverer.Rejected, Destination: "the queue's dead-letter route"}, nil
	default:
		return d.deadLetter(ctx, failure)
	}
}

// deadLetter follows the broker's rule for a queue's own dead-letter exchange, and falls back on the preset's.
func (d *Delivery) deadLetter(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
	ours := d.parkAt(d.Queue.DeadLetter, recoverer.Rejected)
	theirs, ok := d.Queue.OwnDeadLetter(wire.RoutingKey(&d.Raw, d.Queue.Queue, d.Queue.Suspects().Queue))
	if !ok {
		return ours(ctx, failure)
	}
	// That exchange may lead straight back to this queue.
	s, _ := deliveryIn(ctx)
	if _, again := d.Raw.Headers[header.Kind]; again && !s.Wait(d.handler.RequeuePause) {
		return recoverer.Verdict{Outcome: recoverer.Requeued}, nil
	}
	return recoverer.Chain(d.parkAt(theirs, recoverer.Rejected), ours).Recover(ctx, failure)
}

func (d *Delivery) parkAt(to topology.Endpoint, outcome recoverer.Outcome) recoverer.Func {
	return func(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
		return d.park(ctx, to, outcome, d.record(failure), "")
	}
}

// parkElsewhere is for a consumer of a parking queue. The message moves to the other one, once, and keeps its first failure.
func (d *Delivery) parkElsewhere(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
	q := d.Queue
	to, outcome := q.Errors, recoverer.Republished
	if to.Queue == q.Queue {
		to, outcome = q.DeadLetter, recoverer.Rejected
	}
	if _, moved := d.Raw.Headers[header.MovedFrom]; moved || to.Queue == q.Queue {
		return recoverer.Verdict{}, errors.New("the message is parked already, and stays here so as not to go in circles")
	}
	record := wire.ParkedFailure(d.Raw.Headers)
	if record.Kind == "" {
		record = d.record(failure)
	}
	return d.park(ctx, to, outcome, record, q.Queue)
}

func (d *Delivery) park(ctx context.Context, to topology.Endpoint, outcome recoverer.Outcome, record header.Failure, movedFrom string) (recoverer.Verdict, error) {
	dropped, err := d.move(ctx, mover.Copy{To: to, Edit: func(headers amqp.Table) {
		record.Write(headers)
		headers[header.RetryCount] = int64(d.retries)
		delete(headers, header.RoundAttempts)
		delete(headers, header.ProbedAt)
		delete(headers, header.MovedFrom)
		if movedFrom != "" {
			headers[header.MovedFrom] = movedFrom
		}
	}})
	if err != nil {
		return recoverer.Verdict{}, err
	}
	destination := cmp.Or(to.Queue, to.String())
	if dropped != "" {
		d.Queue.logger.Error("Parked copy lacks some headers", guard.Loggable(fmt.Errorf("these did not fit in a frame: %s", dropped)),
			watermill.LogFields{"handler_name": d.handler.name, "destination": text.Line(destination, 255)})
	}
	return recoverer.Verdict{Outcome: outcome, Destination: destination}, nil
}

// move makes a copy of the delivery. The next message need not wait for its confirm.
func (d *Delivery) move(ctx context.Context, c mover.Copy) (dropped string, _ error) {
	c.Of, c.Sent, c.Edit = &d.Raw, d.sent, d.withTraceHeaders(d.withCommitHeader(c.Edit))
	if d.claimed.Load() {
		c.Sent = d.Job.Move
	}
	move := func(c mover.Copy) (string, error) { return d.Queue.mover.Move(ctx, c) }
	if hold := d.hold(); hold != nil {
		return d.moveAndHold(hold, c, move)
	}
	return move(c)
}

func (d *Delivery) record(failure recoverer.Failure) header.Failure {
	reason, stack := guard.Describe(failure.Err)
	if !d.handler.stackTraces {
		stack = ""
	}
	return header.Failure{
		Queue:    d.Queue.Queue,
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
