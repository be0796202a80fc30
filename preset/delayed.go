package preset

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/recoverer"
)

var errNoRoom = errors.New("its headers leave no room for a retry count")

// afterLastRound returns a recoverer that sends a message to wait in the broker, until its schedule has run out.
func (p *policy) afterLastRound(last recoverer.Recoverer) recoverer.Recoverer {
	return recoverer.Func(func(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
		d := deliveryIn(ctx)
		wait, more := p.schedule.next(d.retries())
		if failure.RetryAfter > 0 && more {
			wait = p.schedule.covering(failure.RetryAfter)
		}
		shortfall := failure.RetryAfter - wait
		if !more || !p.waitsInBroker(d) || shortfall > p.Retry.MaxRetryAfter {
			return last.Recover(ctx, failure)
		}
		if shortfall > 0 && !d.state.Wait(ctx, shortfall) {
			return recoverer.Verdict{Outcome: recoverer.Requeued}, nil
		}

		verdict, err := d.delay(ctx, failure, wait)
		if broker.IsRefusal(err) || errors.Is(err, errNoRoom) {
			// Requeued, it would fail like this for ever. And the last recoverer might discard it, with rounds to go.
			failed := recoverer.Func(func(context.Context, recoverer.Failure) (recoverer.Verdict, error) { return verdict, err })
			return recoverer.Chain(failed, Republish).Recover(ctx, failure)
		}
		return verdict, err
	})
}

func (d *delivery) delay(ctx context.Context, failure recoverer.Failure, wait time.Duration) (recoverer.Verdict, error) {
	record := d.record(failure)
	record.Kind, record.Stack = "", ""
	copied, whole := d.preset.copyOf(d.raw, func(headers amqp091.Table) {
		record.Write(headers)
		headers[header.RetryCount] = int64(d.retries() + 1)
	})
	if !whole {
		return recoverer.Verdict{}, fmt.Errorf("cannot delay the message: %w", errNoRoom)
	}
	to := topology.Waiting(d.route.queue, d.preset.settings.Topology.RetryExchange, wait)
	return recoverer.Verdict{Outcome: recoverer.Delayed, Destination: to.Queue}, d.preset.send(ctx, to, copied)
}

func (d *delivery) retries() int { return header.Count(d.raw.Headers[header.RetryCount]) }
