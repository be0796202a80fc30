package acceptance

import (
	"math"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

const ms = time.Millisecond

func destinations(events []middleware.Event) (names []string) {
	for _, event := range events {
		names = append(names, event.Destination)
	}
	return names
}

//ci:every-broker
func TestEachRoundComesBackToTheFailingQueueAloneAsItWas(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		f.useFanout()
		sibling := f.Name("sibling")
		f.DeclareQueue(sibling, nil)
		f.Bind(f.topic, "fanout", "", sibling)
		f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 2, []time.Duration{50 * ms, 0, 50 * ms}
		wait := f.waitQueue("50ms")
		f.start(func(msg *message.Message) error {
			assert.Len(t, f.callsOf("one"), middleware.AttemptFromCtx(msg.Context()))
			assert.Equal(t, message.Metadata{"traceparent": "00-ab", "amount": "5"}, withoutWatermills(msg.Metadata))
			delivery, _ := preset.DeliveryFromCtx(msg.Context())
			assert.Equal(t, []any{f.topic, "eu", "request-7", "600000", int16(5)},
				[]any{delivery.Exchange, delivery.RoutingKey, delivery.CorrelationId, delivery.Expiration, delivery.Headers["amount"]})
			return errDown
		})
		sent := order("one", table{"traceparent": "00-ab", "amount": int16(5)})
		sent.CorrelationId, sent.Expiration = "request-7", "600000"
		f.Publish(f.topic, "eu", sent)

		assert.Equal(t, []string{wait, f.queue, wait}, destinations(f.await(recoverer.Delayed, 3)))
		headers := f.Take(f.errorQueue, 1)[0].Headers
		assert.Subset(t, headers, table{
			"x-retry-count": int64(3), "spillway-attempts": int64(8), "x-original-exchange": f.topic, "x-original-rk": "eu", "traceparent": "00-ab",
		})
		assert.NotContains(t, headers, "x-death")
		calls := f.callsOf("one")
		assert.GreaterOrEqual(t, calls[2].Sub(calls[1]), 49*ms)
		first, err := time.Parse(time.RFC3339Nano, headers["spillway-first-failed-at"].(string))
		require.NoError(t, err)
		assert.True(t, first.Before(calls[1]))
		assert.Equal(t, 1, f.Depth(sibling))
	})
}

func withoutWatermills(metadata message.Metadata) message.Metadata {
	delete(metadata, "_watermill_amqp_redelivered")
	return metadata
}

func TestHealthyMessagesDoNotWaitForFailingOnes(t *testing.T) {
	onEachSubscriber(t, func(_ *testing.T, f *fixture) {
		f.settings.Retry.MaxAttempts, f.settings.DelayedRetry, f.settings.Prefetch = 1, []time.Duration{time.Hour}, 50
		wait := f.waitQueue("1h")
		s := f.start(func(msg *message.Message) error {
			if len(msg.UUID) == 1 {
				return errDown
			}
			return nil
		})
		f.send(numbered(500)...)
		f.await(recoverer.Handled, 490)
		f.finish(s)
		f.assertDepths(0, 0, 0)
		f.AwaitDepth(wait, 10)
	})
}

func TestAnotherProducersRetryCountIsCountedOrIgnoredAndAlwaysEnds(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 1, []time.Duration{0, 0, 0}
		cases := map[string]struct {
			count any
			calls int
		}{
			"text": {"2", 2}, "int8": {int8(1), 3}, "negative": {int32(-5), 4}, "huge": {int64(math.MaxInt64), 1},
			"huge text": {"99999999999999999999999", 1}, "word": {"abc", 4}, "fraction": {2.5, 4}, "table": {table{}, 4},
		}
		f.start(fail)
		for id, c := range cases {
			f.send(order(id, table{"x-retry-count": c.count}))
		}
		f.Take(f.errorQueue, len(cases))
		for id, c := range cases {
			assert.Len(t, f.callsOf(id), c.calls, id)
		}
	})
}

func TestRetryAfterTakesTheShortestWaitThatIsLongEnough(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Retry.MaxAttempts = 1
		f.settings.DelayedRetry, f.settings.Retry.MaxRetryAfter = []time.Duration{10 * ms, 80 * ms, 120 * ms}, time.Second
		_, middle, longest := f.waitQueue("10ms"), f.waitQueue("80ms"), f.waitQueue("120ms")
		f.start(func(msg *message.Message) error {
			after, _ := time.ParseDuration(msg.UUID)
			return middleware.RetryAfter(errDown, after)
		})
		for id, want := range map[string][]string{"50ms": {middle, middle, middle}, "200ms": {longest, longest, longest}, "1h": nil} {
			f.send(order(id))
			assert.Equal(t, want, destinations(f.await(recoverer.Delayed, len(want))))
			f.Take(f.errorQueue, 1)
			assert.Len(t, f.callsOf(id), len(want)+1)
		}
		f.assertPaced("50ms", 50*ms)
		f.assertPaced("200ms", 199*ms) // the broker counts in whole milliseconds
	})
}

func TestAddingARoundTakesNoAttemptFromAHandlerThatAsksToWait(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.DelayedRetry = []time.Duration{40 * ms}
		f.waitQueue("40ms")
		f.start(func(msg *message.Message) error {
			after, _ := time.ParseDuration(msg.UUID)
			return middleware.RetryAfter(errDown, after)
		})
		// The first is spent in the process, and the others in the broker.
		for id, trips := range map[string]int{"5ms": 1, "40ms": 5, "60ms": 5} {
			f.send(order(id))
			f.await(recoverer.Delayed, trips)
			headers := f.Take(f.errorQueue, 1)[0].Headers
			assert.Subset(t, headers, table{"spillway-attempts": int64(6), "x-retry-count": int64(1)}, id)
			assert.NotContains(t, headers, "spillway-round-attempts")
			assert.Len(t, f.callsOf(id), 6, id)
		}
		f.assertPaced("60ms", 59*ms)
	})
}

func TestStatefulAttemptsAreDeliveriesAndSurviveARestart(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Retry.Stateless, f.settings.Retry.InitialInterval, f.settings.Retry.Multiplier = false, 200*ms, 1.5
		f.settings.DelayedRetry = []time.Duration{0}
		first, second := f.waitQueue("200ms"), f.waitQueue("300ms")
		s := f.start(fail)
		f.send(order("one"))
		delays := f.await(recoverer.Delayed, 1)
		f.finish(s)
		f.start(fail)

		delays = append(delays, f.await(recoverer.Delayed, 4)...)
		assert.Equal(t, []string{first, second, f.queue, first, second}, destinations(delays))
		assert.Subset(t, f.Take(f.errorQueue, 1)[0].Headers, table{"x-retry-count": int64(5), "spillway-attempts": int64(6)})
		assert.GreaterOrEqual(t, len(f.deliveries), 6)
	})
}

func TestChangingTheWaitsBetweenDeploysStrandsNothing(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 1, []time.Duration{time.Second}
		f.waitQueue("1s")
		s := f.start(fail)
		f.send(order("one"))
		f.await(recoverer.Delayed, 1)
		f.finish(s)

		f.settings.DelayedRetry = nil
		f.start(fail)
		assert.Equal(t, int64(1), f.Take(f.errorQueue, 1)[0].Headers["x-retry-count"])
	})
}

func TestAWaitQueueIsDeclaredAgainAndOneThatIsFullLosesNothing(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.DelayedRetry = []time.Duration{time.Hour}
		f.options = append(f.options, preset.WithRecoverer(recoverer.Discard()))
		wait := f.waitQueue("1h")
		f.start(fail)

		f.DeleteQueue(wait)
		f.send(order("one"))
		f.await(recoverer.Delayed, 1)
		f.AwaitDepth(wait, 1)

		f.DeleteQueue(wait)
		f.declareFull(wait)
		f.send(order("two"))
		assert.ErrorContains(t, f.await(recoverer.Republished, 1)[0].RecoverErr, wait)
		testbroker.Eventually(t, "it is parked", func() bool { return f.Depth(f.errorQueue) == 1 })
	})
}
