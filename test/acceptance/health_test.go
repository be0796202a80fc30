package acceptance

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// awaitIllness waits until one line of the preset's health has all these words.
func (s *service) awaitIllness(words ...string) {
	s.t.Helper()
	s.awaitAnswer("health says "+strings.Join(words, " and "), func(err error) bool {
		if err == nil {
			return false
		}
		for line := range strings.Lines(err.Error()) {
			if containsAll(line, words) {
				return true
			}
		}
		return false
	})
}

func containsAll(text string, words []string) bool {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return false
		}
	}
	return true
}

func (s *service) awaitRecovery() {
	s.t.Helper()
	s.awaitAnswer("health is green", func(err error) bool { return err == nil })
}

// awaitRecoveryIfSlow is for a fault that shows for a minute.
func (s *service) awaitRecoveryIfSlow() {
	s.t.Run("health is green a minute later", func(t *testing.T) {
		testbroker.Slow(t)
		(&service{t: t, rabbit: s.rabbit}).awaitRecovery()
	})
}

// awaitAnswer outlasts the minute for which health tells of a fault that is over.
func (s *service) awaitAnswer(what string, wanted func(error) bool) {
	s.t.Helper()
	for deadline := time.Now().Add(testbroker.Patience * 3 / 2); ; time.Sleep(5 * ms) {
		err := s.rabbit.Health()
		if wanted(err) {
			return
		}
		require.False(s.t, time.Now().After(deadline), "gave up waiting until %s; it says: %v", what, err)
	}
}

// assertHealthyUntil asks all the time, so as to see even a brief fault.
func (s *service) assertHealthyUntil(done <-chan struct{}) {
	s.t.Helper()
	for {
		require.NoError(s.t, s.rabbit.Health())
		select {
		case <-done:
			return
		case <-time.After(ms):
		}
	}
}

func (s *service) assertHealthyFor(d time.Duration) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), d)
	defer cancel()
	s.assertHealthyUntil(ctx.Done())
}

func (f *fixture) awaitLogged(text string) {
	f.t.Helper()
	testbroker.Eventually(f.t, "the log says "+text, func() bool { return len(f.logged(text)) > 0 })
}

func (f *fixture) awaitConsumers(queue string, n int) {
	f.t.Helper()
	testbroker.Eventually(f.t, "the consumers are as expected", func() bool { return f.Inspect(queue).Consumers == n })
}

func TestHealthIsGreenOnlyWhileSomethingIsSubscribed(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		s := f.prepare()
		require.ErrorContains(t, s.rabbit.Health(), "nothing is subscribed")
		s.router.AddConsumerHandler("handler", f.topic, s.subscriber, fail)
		s.run()
		require.NoError(t, s.rabbit.Health())
		f.send(order("one"))
		f.await(recoverer.Republished, 1)
		require.NoError(t, s.rabbit.Health(), "a parked message is no fault")

		require.NoError(t, s.subscriber.Close())
		s.awaitIllness("nothing is subscribed")
		s.stop()
		assert.ErrorIs(t, s.rabbit.Health(), preset.ErrClosed)
	})
}

func TestAnOpenPublisherDoesNotHideThatConsumingHasEnded(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		s := f.start(succeed)
		f.newPublisher(s.rabbit)
		require.NoError(t, s.rabbit.Health())

		require.NoError(t, s.router.Close())
		s.awaitIllness("every subscription has ended")
	})
}

func TestHealthNamesALostConnectionUntilItIsBack(t *testing.T) {
	onEachReconnecting(t, everyDriver, func(_ *testing.T, f *fixture, proxy *testbroker.Proxy) {
		s := f.start(succeed)
		f.awaitConsumers(f.queue, 1)
		proxy.Down()
		s.awaitIllness(f.queue, "not consuming", "connect")
		s.awaitIllness("cannot park")
		proxy.Up()
		s.awaitRecovery()
		f.send(order("one"))
		f.await(recoverer.Handled, 1)
	})
}

func TestHealthNamesAMessageThatCannotBeParkedUntilItIs(t *testing.T) {
	onEachSubscriber(t, func(_ *testing.T, f *fixture) {
		empty := f.declareFilled(f.errorQueue, 1)
		f.declareFull(f.deadQueue)
		s := f.start(fail)
		f.send(amqp091.Publishing{MessageId: "stuck"})
		s.awaitIllness(f.queue, `"stuck"`, "cannot be parked", "full")

		empty()
		f.await(recoverer.Republished, 1)
		s.awaitAnswer("no message is stuck", func(err error) bool { return err == nil || !strings.Contains(err.Error(), "stuck") })
	})
}

func TestHealthNamesAQueueThatCannotBeConsumed(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.initialize())
		f.settings.Topology.Declare = false
		s := f.start(succeed)
		f.awaitConsumers(f.queue, 1)
		f.DeleteQueue(f.queue)
		s.awaitIllness("not consuming", f.queue, "NOT_FOUND")
		f.DeclareQueue(f.queue, nil)
		s.awaitRecovery()
		f.send(order("one"))
		f.await(recoverer.Handled, 1)
	})
}

// Watermill's subscriber tries again for ever, and tells its caller nothing.
func TestHealthNamesAQueueWhoseConsumerTheBrokerRefuses(t *testing.T) {
	f := on(t, watermills)
	f.config.Consume.Arguments = table{"x-priority": "not a number"}
	s := f.start(succeed)
	f.send(order("one"))
	s.awaitIllness(f.queue, "no consumer")
}

func TestATemporarySubscriberLeavesHealthGreen(t *testing.T) {
	onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
		s := f.start(succeed)
		closed, abandoned, declared := f.Name("closed"), f.Name("abandoned"), f.Name("declared")
		subscribe := func(ctx context.Context, topic string) (message.Subscriber, <-chan *message.Message) {
			subscriber, err := f.driver.subscriber(s.rabbit, f.logs)
			require.NoError(t, err)
			t.Cleanup(func() { _ = subscriber.Close() })
			messages, err := subscriber.Subscribe(ctx, topic)
			require.NoError(t, err)
			f.awaitConsumers(topic, 1)
			return subscriber, messages
		}

		temporary, _ := subscribe(t.Context(), closed)
		done := make(chan struct{})
		go func() {
			defer close(done)
			assert.NoError(t, temporary.Close())
		}()
		s.assertHealthyUntil(done)

		ctx, cancel := context.WithCancel(t.Context())
		_, messages := subscribe(ctx, abandoned)
		cancel()
		testbroker.Receive(t, messages)
		require.NoError(t, s.subscriber.(message.SubscribeInitializer).SubscribeInitialize(declared))

		for _, queue := range []string{closed, abandoned, declared} {
			f.Publish("", queue, order("unread"))
		}
		s.assertHealthyFor(repairInterval + time.Second)
	})
}

func TestASubscriberThatIsClosedDuringAnOutageStopsCounting(t *testing.T) {
	onEachReconnecting(t, []driver{watermills}, func(t *testing.T, f *fixture, proxy *testbroker.Proxy) {
		f.config.Connection.Reconnect = quickReconnects()
		require.NoError(t, f.initialize())
		f.settings.BrokerTimeout = 3 * time.Second
		s := f.prepare()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := s.subscriber.Subscribe(ctx, f.topic)
		require.NoError(t, err)
		proxy.Down()
		s.awaitIllness(f.queue, "lost its connection")
		cancel()
		require.NoError(t, s.subscriber.Close())
		s.awaitIllness("nothing is subscribed")
	})
}

func TestAnExclusiveConsumerStandsByInGoodHealthAndTakesOver(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		f.config.Consume.Exclusive = true
		var byOld, byNew ledger
		old := f.start(byOld.work(0))
		f.awaitConsumers(f.queue, 1)
		standby := f.start(byNew.work(0))
		f.send(order("first"))
		byOld.await(t, 1)
		standby.assertHealthyFor(time.Second)
		if f.driver.own {
			assert.Len(t, f.logged("Standing by"), 1)
			assert.Empty(t, f.logs.Captured()[watermill.ErrorLogLevel])
		}

		f.finish(old)
		f.send(order("second"))
		byNew.await(t, 1)
		assert.Len(t, f.callsOf("first"), 1)
		assert.NoError(t, standby.rabbit.Health())
	})
}

func testAMemoryAlarm(t *testing.T, node *testbroker.Node) {
	setWatermark := func(fraction string) {
		_, err := node.Eval("vm_memory_monitor:set_vm_memory_high_watermark(" + fraction + ").")
		require.NoError(t, err)
	}
	alarmed := make(chan struct{})
	services := map[*fixture]*service{}
	for _, d := range everyDriver {
		f := newFixture(t, d, testbroker.Connect(t, node.URL()))
		services[f] = f.start(func(msg *message.Message) error {
			select {
			case <-alarmed:
			case <-msg.Context().Done():
			}
			return errDown
		})
		f.send(order("one"))
	}
	setWatermark("0.0000001")
	close(alarmed)
	for _, s := range services {
		s.awaitIllness("cannot park", "low on memory")
	}
	setWatermark("0.6")
	for f, s := range services {
		f.await(recoverer.Republished, 1)
		s.awaitRecovery()
	}
}

func TestHealthNamesATopologyConnectionThatCannotBeOpenedAgain(t *testing.T) {
	f := on(t, spillways)
	var first atomic.Pointer[net.Conn]
	var full atomic.Bool
	f.config.Connection.AmqpConfig = &amqp091.Config{Dial: func(network, address string) (net.Conn, error) {
		if full.Load() {
			return nil, errors.New("too many connections")
		}
		socket, err := net.Dial(network, address)
		first.CompareAndSwap(nil, &socket)
		return socket, err
	}}
	s := f.start(succeed)
	f.send(order("one"))
	f.await(recoverer.Handled, 1)

	full.Store(true)
	require.NoError(t, (*first.Load()).Close())
	s.awaitIllness("cannot check the topology", "too many connections")

	full.Store(false)
	testbroker.Eventually(t, "health is green", func() bool { return s.rabbit.Health() == nil })
}
