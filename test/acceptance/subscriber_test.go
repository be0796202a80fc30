package acceptance

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

var onlySpillways = []driver{spillways}

func (s *service) health() error { return s.subscriber.(*preset.Subscriber).Health() }

func (s *service) awaitHealth(healthy bool) {
	s.t.Helper()
	testbroker.Eventually(s.t, "healthy is "+strconv.FormatBool(healthy), func() bool { return (s.health() == nil) == healthy })
}

func TestWatermillsConformanceSuite(t *testing.T) {
	f := on(t, spillways)
	rabbit := f.openPreset().(*preset.Preset)
	inGroup := func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
		config := amqp.NewDurablePubSubConfig(f.URL, func(topic string) string { return f.Name(topic + group) })
		config.Exchange.GenerateName = f.Name
		publisher, err := amqp.NewPublisher(config, watermill.NopLogger{})
		require.NoError(t, err)
		subscriber, err := rabbit.NewSubscriberFor(config)
		require.NoError(t, err)
		// Some scenarios leave theirs open.
		t.Cleanup(func() { _ = publisher.Close() })
		return publisher, subscriber
	}
	tests.TestPubSub(t,
		tests.Features{
			ConsumerGroups: true, GuaranteedOrder: true, GuaranteedOrderWithSingleSubscriber: true, Persistent: true,
			// The publisher's suite runs this subscriber at full size, which with Watermill's publisher takes far longer.
			ForceShort: true,
		},
		func(t *testing.T) (message.Publisher, message.Subscriber) { return inGroup(t, "") },
		inGroup,
	)
}

func TestAsManyHandlersRunAsTheConcurrencyAndNeverMore(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		f.settings.Prefetch, f.settings.Concurrency = 10, 4
		var running atomic.Int32
		entered, release := make(chan struct{}, 20), make(chan struct{})
		f.start(func(*message.Message) error {
			assert.LessOrEqual(t, running.Add(1), int32(4))
			defer running.Add(-1)
			entered <- struct{}{}
			<-release
			return nil
		})
		f.send(numbered(20)...)
		for range 4 {
			testbroker.Receive(t, entered)
		}
		f.AwaitDepth(f.queue, 10)
		close(release)
		f.await(recoverer.Handled, 20)
	})
}

func TestOneHandlerKeepsTheOrderAcrossARestart(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		f.settings.Prefetch = 100
		require.NoError(t, f.initialize())
		f.send(numbered(500)...)
		var next atomic.Int32
		inOrder := func(msg *message.Message) error {
			assert.Equal(t, strconv.Itoa(int(next.Add(1)-1)), msg.UUID)
			return nil
		}
		s := f.start(inOrder)
		f.await(recoverer.Handled, 10)
		s.stop()
		f.AwaitDepth(f.queue, 500-int(next.Load()))
		f.start(inOrder)
		f.await(recoverer.Handled, 490)
	})
}

func TestASlowMessageHoldsBackNoAck(t *testing.T) {
	f := on(t, spillways)
	f.settings.Prefetch, f.settings.Concurrency, f.settings.DrainTimeout = 40, 2, 0
	s := f.start(func(msg *message.Message) error {
		if msg.UUID == "0" {
			<-msg.Context().Done()
			return msg.Context().Err()
		}
		return nil
	})
	f.send(numbered(203)...)
	f.await(recoverer.Handled, 202)
	f.awaitUnsettled(1)
	s.stop()
	assert.Equal(t, "0", string(f.Take(f.queue, 1)[0].Body))
}

func TestInManualModeAHandlerCanAckInBatches(t *testing.T) {
	f := on(t, spillways)
	f.settings.AcknowledgeMode, f.settings.Prefetch = preset.AckManual, 10
	var batch []*message.Message
	s := f.start(func(msg *message.Message) error {
		if batch = append(batch, msg); len(batch) == 10 {
			for _, held := range batch {
				held.Ack()
			}
			batch = nil
		}
		return nil
	})
	f.send(numbered(50)...)
	f.await(recoverer.Handled, 50)
	s.stop()
	f.assertDepths(0, 0, 0)
}

// closable fails once the router has closed it.
type closable struct{ closed atomic.Bool }

func (c *closable) Close() error { c.closed.Store(true); return nil }

func (c *closable) Publish(string, ...*message.Message) error {
	if c.closed.Load() {
		return errDown
	}
	return nil
}

func TestADrainLetsAHandlerFinishWithItsContextAndItsPublisher(t *testing.T) {
	t.Parallel()
	for round := range 2 {
		f := newFixture(t, spillways, testbroker.Shared(t))
		f.settings.Prefetch, f.settings.DrainTimeout = 5, time.Hour
		s := f.prepare()
		entered, release := make(chan struct{}, 5), make(chan struct{})
		s.router.AddHandler("handler", f.topic, s.subscriber, "out", new(closable), func(msg *message.Message) ([]*message.Message, error) {
			entered <- struct{}{}
			<-release
			return message.Messages{msg}, msg.Context().Err()
		})
		s.run()
		f.send(numbered(5)...)
		testbroker.Receive(t, entered)

		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			restart(s, round)
		}()
		s.awaitHealth(false)
		close(release)
		testbroker.Receive(t, stopped)
		f.assertDepths(4, 0, 0)
		assert.Empty(t, entered)
	}
}

func TestAnIdleHandlerDoesNotCloseThePublisherThatItSharesWithABusyOne(t *testing.T) {
	t.Parallel()
	for round := range 2 {
		f := newFixture(t, spillways, testbroker.Shared(t))
		f.settings.DrainTimeout = time.Hour
		s := f.prepare()
		shared, idle := new(closable), f.Name("idle")
		entered, release := make(chan struct{}), make(chan struct{})
		s.router.AddHandler("idle", idle, s.subscriber, "out", shared, message.PassthroughHandler)
		s.router.AddHandler("busy", f.topic, s.subscriber, "out", shared, func(msg *message.Message) ([]*message.Message, error) {
			close(entered)
			<-release
			return message.Messages{msg}, nil
		})
		s.run()
		f.send(order("one"))
		testbroker.Receive(t, entered)

		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			restart(s, round)
		}()
		testbroker.Eventually(t, "the idle subscription has drained", func() bool { return f.Inspect(idle).Consumers == 0 })
		close(release)
		testbroker.Receive(t, stopped)
		f.assertDepths(0, 0, 0)
	}
}

func TestADrainEndsAtItsTimeoutOrWhenThePresetIsClosed(t *testing.T) {
	t.Parallel()
	for timeout, stop := range map[time.Duration]func(*service) error{
		pause:     func(s *service) error { return s.subscriber.Close() },
		time.Hour: func(s *service) error { return s.rabbit.Close() },
	} {
		f := newFixture(t, spillways, testbroker.Shared(t))
		f.settings.DrainTimeout, f.settings.Retry.MaxAttempts = timeout, 1
		entered := make(chan struct{})
		s := f.start(func(msg *message.Message) error {
			close(entered)
			<-msg.Context().Done()
			return errDown
		})
		f.send(order("stuck"))
		testbroker.Receive(t, entered)
		require.NoError(t, stop(s))
		f.await(recoverer.Interrupted, 1)
		f.assertDepths(1, 0, 0)

		_, err := s.subscriber.Subscribe(t.Context(), f.topic)
		assert.ErrorContains(t, err, "closed")
	}
}

func TestWithBrokerRejectTheBrokerDeadLetters(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		f.settings.BrokerReject = true
		f.start(refuse)
		f.send(order("one"))
		headers := f.Take(f.deadQueue, 1)[0].Headers
		assert.Subset(t, headers, table{"x-first-death-reason": "rejected", "x-first-death-queue": f.queue})
		assert.Empty(t, f.logged("destroys"))
	})
}

func TestBrokerRejectWarnsOfAQueueWithNoKnownRoute(t *testing.T) {
	f := on(t, spillways)
	f.settings.BrokerReject = true
	f.DeclareQueue(f.queue, nil)
	require.NoError(t, f.initialize())
	assert.Len(t, f.logged("destroys each rejected message"), 1)
}

func TestAVerdictFromBeforeAReconnectSettlesNothing(t *testing.T) {
	f := on(t, spillways)
	proxy := testbroker.NewProxy(t, f.URL)
	f.config.Connection.AmqpURI = proxy.URL
	f.settings.DrainTimeout = 0
	subscriber, err := f.openPreset().NewSubscriber()
	require.NoError(t, err)
	s := &service{t: t, subscriber: subscriber}
	require.ErrorContains(t, s.health(), "no subscription")
	messages, err := subscriber.Subscribe(t.Context(), f.topic)
	require.NoError(t, err)
	f.send(order("one"))
	stale := testbroker.Receive(t, messages)

	proxy.Down()
	s.awaitHealth(false)
	assert.ErrorContains(t, s.health(), f.queue)
	testbroker.Receive(t, stale.Context().Done())
	proxy.Up()
	s.awaitHealth(true)

	// The redelivery has the same tag on its new channel.
	f.AwaitDepth(f.queue, 0)
	stale.Ack()
	assert.Equal(t, "one", testbroker.Receive(t, messages).UUID)
	require.NoError(t, subscriber.Close())
	f.assertDepths(1, 0, 0)
}
