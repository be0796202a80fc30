package pipeline

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/recoverer"
)

// requeuedFailures counts toward the delivery limit in the service's own config. The broker's count is of no use for that:
// it includes restarts and other returns that are no fault of the message, and renewal starts it again.
// It is zero until a failure of this delivery is requeued.
type requeuedFailures struct {
	// count includes the failures in the delivery's headers.
	count int
	// latest has the attempts of all those failures.
	latest header.Failure
}

// write puts the count on a copy.
func (f *requeuedFailures) write(headers amqp.Table) {
	if f.count > 0 {
		f.latest.Write(headers)
		headers[header.Requeues] = int64(f.count)
	}
}

// ownLimit returns the delivery limit that the service's config gives the queue. A negative one is no limit.
func (q *Queue) ownLimit() (limit int, ok bool) {
	value := q.Arguments[topology.DeliveryLimit]
	limit = header.Count(value)
	return limit, !q.IsParking && (limit > 0 || fmt.Sprint(value) == "0")
}

// withinOwnLimit lets a recoverer requeue a message as often as the queue's own limit allows, and then rejects the message, as the broker would.
func withinOwnLimit(next recoverer.Recoverer) recoverer.Recoverer {
	return recoverer.Func(func(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
		verdict, err := next.Recover(ctx, failure)
		if err != nil || verdict.Outcome != recoverer.Requeued {
			return verdict, err
		}
		s, d := deliveryIn(ctx)
		limit, ok := d.Queue.ownLimit()
		if !ok {
			return verdict, nil
		}

		f, headers := &d.failures, d.Raw.Headers
		switch {
		case f.count > 0:
			// The message has stayed in the process, where each round counts its attempts anew.
			failure.Attempts = f.latest.Attempts + s.InRound
		case wire.IsReturning(headers) && !wire.WasParked(headers, d.Queue.Queue):
			f.count = header.Count(headers[header.Requeues])
		}
		f.latest = d.record(failure)
		f.latest.Kind, f.latest.Stack = "", "" // These are for parked copies.
		if f.count++; f.count > limit {
			return Reject(ctx, failure)
		}
		return verdict, nil
	})
}
