package acceptance

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/recoverer"
)

// failAfterwards is middleware that fails after the handler has run, as a commit can.
func failAfterwards(commit message.NoPublishHandlerFunc) message.HandlerMiddleware {
	return func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			_, err := h(msg)
			return nil, errors.Join(err, commit(msg))
		}
	}
}

func TestAFailureInOuterMiddlewareIsPacedAndMultipliesNothing(t *testing.T) {
	onEachQueueType(t, drivers, func(_ *testing.T, f *fixture) {
		f.outside = append(f.outside, failAfterwards(f.failUntilCall(10)))
		s := f.start(succeed)
		f.send(order("one"))
		f.await(recoverer.Handled, 10)
		f.finish(s)
		f.assertDepths(0, 0, 0)
		f.assertPaced("one", pause)
		assert.Len(f.t, f.callsOf("one"), 10)
	})
}

func TestAnOpenCircuitBreakerNeitherSpinsNorUsesUpTheDeliveryLimit(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		const refusals = 12
		f.DeclareQueue(f.queue, table{"x-queue-type": "quorum", "x-delivery-limit": int32(3)})
		var asked atomic.Int32
		f.outside = append(f.outside, func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				if asked.Add(1) <= refusals {
					return nil, errDown
				}
				return h(msg)
			}
		})
		s := f.start(succeed)
		started := time.Now()
		f.send(order("one"))
		f.await(recoverer.Handled, 1)
		// Every second delivery is only replaced by a copy.
		assert.GreaterOrEqual(t, time.Since(started), refusals/2*pause)
		f.finish(s)
		f.assertDepths(0, 0, 0)
		assert.Len(t, f.callsOf("one"), 1)
	})
}

func TestAContextThatOuterMiddlewareHasEndedNeitherSpinsNorUsesUpTheDeliveryLimit(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		const ended = 12
		f.DeclareQueue(f.queue, table{"x-queue-type": "quorum", "x-delivery-limit": int32(3)})
		var asked atomic.Int32
		f.outside = append(f.outside, func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				if asked.Add(1) <= ended {
					ctx, cancel := context.WithCancel(msg.Context())
					cancel()
					msg.SetContext(ctx)
				}
				return h(msg)
			}
		})
		f.start(succeed)
		started := time.Now()
		f.send(order("one"))
		assert.Equal(t, 1, f.await(recoverer.Handled, 1)[0].Attempts)
		assert.GreaterOrEqual(t, time.Since(started), ended/2*pause)
	})
}

func TestTheLogTellsOfOuterFailuresOnAQueueThatWatermillsSubscriberDoesNotName(t *testing.T) {
	f := on(t, watermills)
	if f.AtLeast(4, 3) {
		t.Skip("From RabbitMQ 4.3 on, a nack does not count toward the delivery limit.")
	}
	f.settings.Topology.QueueType = "quorum"
	f.outside = append(f.outside, func(message.HandlerFunc) message.HandlerFunc {
		return func(*message.Message) ([]*message.Message, error) { return nil, errDown }
	})
	s := f.prepare()
	s.router.AddConsumerHandler("handler", f.topic, s.subscriber, succeed)
	s.router.AddConsumerHandler("other", f.Name("other"), s.subscriber, succeed)
	s.run()
	f.send(order("one"))
	f.awaitLogged("using up a queue's delivery limit")
}

func TestAFailureInOuterMiddlewareDoesNotBringBackWhatWasDelayedOrParked(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 1, []time.Duration{0, 0}
		f.outside = append(f.outside, failAfterwards(fail))
		s := f.start(fail)
		f.send(order("one"))
		f.await(recoverer.Republished, 1)
		f.finish(s)
		f.assertDepths(0, 1, 0)
		assert.Len(t, f.callsOf("one"), 3)
	})
}

func TestThePauseAfterAnOuterFailureIsNotTakenFromAnOuterTimeout(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.RequeuePause = 500 * time.Millisecond
		deadlines := make(chan time.Time, 2)
		f.outside = append(f.outside, stock.Timeout(time.Hour), failAfterwards(f.failUntilCall(2)))
		f.start(func(msg *message.Message) error {
			deadline, _ := msg.Context().Deadline()
			deadlines <- deadline
			return nil
		})
		f.send(order("one"))
		first, second := testbroker.Receive(t, deadlines), testbroker.Receive(t, deadlines)
		assert.GreaterOrEqual(t, second.Sub(first), f.settings.RequeuePause)
	})
}
