package pipeline

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/mover"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/recoverer"
)

// clockSkew is how far the clocks of two processes may differ without a wait being taken for cut short.
const clockSkew = time.Second

// delayOrRecover sends a message to wait in the broker until its schedule has run out, and then to the policy's recoverer.
func (h *handler) delayOrRecover(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
	s, d := deliveryIn(ctx)
	wait, more := h.schedule.next(d.retries)
	retries, inRound := d.retries+1, 0
	if failure.RetryAfter > 0 {
		wait = h.schedule.covering(failure.RetryAfter)
		// A wait that the handler has asked for does not end the round.
		if s.InRound < h.brokered.MaxAttempts {
			more, retries, inRound = true, d.retries, s.InRound
		}
	}
	shortfall := failure.RetryAfter - wait
	if !more || !h.waitsInBroker(d.Queue) || shortfall > h.MaxRetryAfter {
		return h.Recoverer.Recover(ctx, failure)
	}
	if shortfall > 0 && !s.Wait(shortfall) {
		return recoverer.Verdict{Outcome: recoverer.Requeued}, nil
	}

	record := d.record(failure)
	record.Kind, record.Stack = "", ""
	edit := func(headers amqp.Table) {
		record.Write(headers)
		headers[header.RetryCount] = int64(retries)
		delete(headers, header.RoundAttempts)
		if inRound > 0 {
			headers[header.RoundAttempts] = int64(inRound)
		}
	}
	var destination string
	send := func() (err error) {
		destination, err = d.delay(ctx, wait, edit)
		return err
	}
	switch err := d.outlastRefusal(s, send(), send); {
	case err == nil:
		return recoverer.Verdict{Outcome: recoverer.Delayed, Destination: destination}, nil
	case errors.Is(err, broker.ErrNacked) && s.ShuttingDown():
		return recoverer.Verdict{Outcome: recoverer.Requeued}, nil
	case broker.IsRefusal(err), errors.Is(err, mover.ErrNoRoom):
		// Requeued, it would fail like this for ever. And the policy's recoverer might discard it, with rounds to go.
		failed := recoverer.Func(func(context.Context, recoverer.Failure) (recoverer.Verdict, error) { return recoverer.Verdict{}, err })
		return recoverer.Chain(failed, recoverer.Func(Republish)).Recover(ctx, failure)
	default:
		return recoverer.Verdict{}, err
	}
}

func (d *Delivery) delay(ctx context.Context, wait time.Duration, edit func(amqp.Table)) (queue string, err error) {
	highPriority := wire.Priority(&d.Raw) >= topology.HighPriority
	to := d.Queue.Waiting(wait, highPriority)
	_, err = d.move(ctx, mover.Copy{To: to, Edit: edit, Whole: true})
	if highPriority && broker.IsRefusal(err) {
		// Where queues are declared by hand, there may be none for priorities.
		to = d.Queue.Waiting(wait, false)
		_, err = d.move(ctx, mover.Copy{To: to, Edit: edit, Whole: true})
	}
	if err != nil {
		return "", fmt.Errorf("cannot delay the message: %w", err)
	}
	return to.Queue, nil
}

// noteEarlyReturn reports a message that has left its wait queue too soon, which only a policy can cause.
func (d *Delivery) noteEarlyReturn() {
	if d.state.Attempts == 0 {
		return
	}
	deaths, failedAt := wire.Deaths(d.Raw.Headers), header.Time(d.Raw.Headers[header.LastFailedAt])
	if len(deaths) == 0 || failedAt.IsZero() {
		return
	}
	q, waited := d.Queue, max(time.Since(failedAt), 0)
	wait := topology.DelayOf(deaths[0].Queue, q.Queue)
	if waited+clockSkew >= wait/2 {
		return
	}
	err := fmt.Errorf("a message of queue %q came back after %s of a wait of %s; spillway doctor finds the policy that does this",
		q.Queue, waited.Round(time.Millisecond), wait)
	if q.earlyReturn.Err() == nil {
		q.logger.Error("A wait was cut short", err, watermill.LogFields{"queue": q.Queue})
	}
	q.earlyReturn.Raise("", err, faultShows)
}
