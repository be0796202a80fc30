package acceptance

import (
	"context"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

func quorumWithLimit(limit int) table {
	return table{"x-queue-type": "quorum", "x-delivery-limit": limit}
}

// hang tells that it has been entered, and returns when it is cancelled.
func hang(entered chan<- struct{}) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		entered <- struct{}{}
		<-msg.Context().Done()
		return errDown
	}
}

// unlucky is Watermill's subscriber with its coin rigged. Once its context has ended, that subscriber
// chooses at random between stopping and consuming again. This one consumes again until its tosses are used up.
type unlucky struct {
	message.Subscriber
	tosses atomic.Int64
}

func (u *unlucky) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	return u.Subscriber.Subscribe(unluckyContext{ctx, u}, topic)
}

type unluckyContext struct {
	context.Context
	subscriber *unlucky
}

// Done hides the context's end from the loop that makes the choice.
func (c unluckyContext) Done() <-chan struct{} {
	caller, _, _, _ := runtime.Caller(1)
	inLoop := strings.Contains(runtime.FuncForPC(caller).Name(), "amqp.(*Subscriber).Subscribe.")
	if inLoop && c.Err() != nil && c.subscriber.tosses.Add(-1) >= 0 {
		return nil
	}
	return c.Context.Done()
}

//ci:every-broker
func TestWatermillsSubscriberLosesNothingByConsumingAgainAfterItsContextHasEnded(t *testing.T) {
	onEach(t, []driver{watermills, {name: "watermill-v3", v3: true}}, func(t *testing.T, f *fixture) {
		const messages, limit = 10, 4
		f.settings.Prefetch = messages
		f.DeclareQueue(f.queue, quorumWithLimit(limit))
		f.send(numbered(messages)...)

		s, entered := f.prepare(), make(chan struct{}, 1000)
		subscriber := &unlucky{Subscriber: s.subscriber}
		subscriber.tosses.Store(limit + 2)
		s.router.AddConsumerHandler("handler", f.topic, subscriber, hang(entered))
		s.run()
		testbroker.Receive(t, entered)
		s.stopByContext()
		require.Negative(t, subscriber.tosses.Load(), "the subscriber has not consumed again")

		var done ledger
		f.start(done.work(0))
		done.await(t, messages)
	})
}

// Watermill's subscriber nacks as it stops, which puts a message that was about to be renewed behind the copies of those that were.
//
//ci:every-broker
func TestRestartsOfWatermillsSubscriberLoseNoMessageBehindOnesThatWereReturnedLess(t *testing.T) {
	const messages, limit, returns = 30, 16, 10
	f := on(t, watermills)
	f.settings.Prefetch = messages
	f.DeclareQueue(f.queue, quorumWithLimit(limit))
	f.send(numbered(messages)...)
	f.Do(func(channel *amqp091.Channel) error {
		require.NoError(t, channel.Qos(messages, 0, false))
		deliveries, err := channel.Consume(f.queue, "", false, false, false, false, nil)
		require.NoError(t, err)
		var last amqp091.Delivery
		for range messages {
			last = testbroker.Receive(t, deliveries)
		}
		for range returns - 1 {
			require.NoError(t, last.Reject(true))
			last = testbroker.Receive(t, deliveries)
		}
		return nil
	})
	for range limit - returns + 1 {
		f.awaitConsumers(f.queue, 0)
		entered := make(chan struct{}, 1000)
		s := f.start(hang(entered))
		testbroker.Receive(t, entered)
		require.NoError(t, s.subscriber.Close())
		s.stop()
	}
	var done ledger
	f.start(done.work(0))
	done.await(t, messages)
}

//ci:every-broker
func TestFailuresCountTowardADeliveryLimitInTheConfig(t *testing.T) {
	const limit = 4
	for name, c := range map[string]struct {
		arrange func(*fixture)
		calls   int
	}{
		"retry off":        {func(f *fixture) { f.settings.Retry.Enabled = false }, limit + 1},
		"requeue":          {func(f *fixture) { f.settings.Recoverer, f.settings.Retry.MaxAttempts = preset.Requeue, 2 }, 2 * (limit + 1)},
		"requeue in place": {func(f *fixture) { f.settings.Retry.Enabled, f.settings.OrderBy = false, "account" }, limit + 1},
		"requeue poison": {func(f *fixture) {
			f.settings.PoisonRecoverer, f.options = preset.Requeue, []preset.Option{preset.WithClassifier(func(error) bool { return true })}
		}, limit + 1},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
				f.config.Queue.Arguments = quorumWithLimit(limit)
				c.arrange(f)
				s := f.start(fail)
				f.send(order("one"))
				f.await(recoverer.Requeued, limit)
				f.await(recoverer.Rejected, 1)
				f.finish(s)
				f.assertDepths(0, 0, 1)
				assert.Len(t, f.callsOf("one"), c.calls)
				assert.Subset(t, f.Take(f.deadQueue, 1)[0].Headers, table{"x-exception": errDown.Error(), "spillway-attempts": int64(c.calls)})
			})
		})
	}
}

func TestOnlyFailuresCountTowardADeliveryLimitInTheConfig(t *testing.T) {
	onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
		const limit = 4
		f.config.Queue.Arguments = quorumWithLimit(limit)
		f.settings.Retry.Enabled, f.settings.DrainTimeout = false, 0
		entered := make(chan struct{}, 1)
		// Each failure is followed by a requeue that is asked for, and by a restart.
		handler := func(msg *message.Message) error {
			switch len(f.callsOf("one")) % 3 {
			case 1:
				return errDown
			case 2:
				return middleware.Requeue(errDown)
			}
			return hang(entered)(msg)
		}
		s := f.start(handler)
		f.send(order("one"))
		for range limit {
			testbroker.Receive(t, entered)
			require.NoError(t, s.subscriber.Close())
			s.stop()
			s = f.start(handler)
		}
		f.await(recoverer.Rejected, 1)
		f.finish(s)
		f.assertDepths(0, 0, 1)
		assert.Len(t, f.callsOf("one"), 3*limit+1)
	})
}

func TestAMessageThatHasUsedUpTheConfigsDeliveryLimitComesBackWithAllOfIt(t *testing.T) {
	f := on(t, spillways)
	f.config.Queue.Arguments, f.settings.Retry.Enabled = quorumWithLimit(2), false
	f.start(fail)
	f.send(order("one"))
	f.send(unchanged(f.Take(f.deadQueue, 1)[0]))
	f.AwaitDepth(f.deadQueue, 1)
	assert.Len(t, f.callsOf("one"), 6)

	_, err := f.openQueue(f.deadQueue).Replay(t.Context(), errorqueue.Selection{All: true}, errorqueue.ReplayOptions{})
	require.NoError(t, err)
	f.await(recoverer.Rejected, 3)
	assert.Len(t, f.callsOf("one"), 9)
}

func TestFailuresCountTowardADeliveryLimitInTheConfigOfAFullQueue(t *testing.T) {
	onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
		f.config.Queue.Arguments = table{"x-queue-type": "quorum", "x-delivery-limit": 6, "x-max-length": 1, "x-overflow": "reject-publish"}
		f.settings.Retry.Enabled = false
		f.start(func(msg *message.Message) error {
			if msg.UUID != "stuck" {
				return nil
			}
			if len(f.callsOf("stuck")) == 1 {
				f.fillUp()
			}
			return errDown
		})
		f.send(order("stuck"))
		assert.Equal(t, "stuck", string(f.Take(f.deadQueue, 1)[0].Body))
		assert.Len(t, f.callsOf("stuck"), 7)
	})
}
