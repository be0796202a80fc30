package acceptance

import (
	"bytes"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/recoverer"
)

// celeryConn writes a header called "odd" as Celery's client writes a long integer.
type celeryConn struct{ net.Conn }

func (c celeryConn) Write(p []byte) (int, error) {
	return c.Conn.Write(bytes.ReplaceAll(p, []byte("\x03oddl"), []byte("\x03oddL")))
}

func (f *fixture) sendWithOddHeader(value any) {
	connection, err := amqp091.DialConfig(f.URL, amqp091.Config{Dial: func(network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(f.t.Context(), network, address)
		return celeryConn{conn}, err
	}})
	require.NoError(f.t, err)
	defer connection.Close()
	channel, err := connection.Channel()
	require.NoError(f.t, err)
	require.NoError(f.t, channel.Confirm(false))
	confirm, err := channel.PublishWithDeferredConfirm("", f.queue, false, false, order("odd", table{"odd": value}))
	require.NoError(f.t, err)
	require.True(f.t, confirm.Wait())
}

//ci:every-broker
func TestAHeaderThatTheClientCannotReadIsReportedWithAWayOutThatWorks(t *testing.T) {
	deep := table{}
	for range 40 {
		deep = table{"t": deep}
	}
	t.Parallel()
	for name, value := range map[string]any{"long array": make([]any, 9000), "deep table": deep, "type L": int64(7)} {
		t.Run(name, func(t *testing.T) {
			onEachReconnecting(t, bothSubscribers, func(t *testing.T, f *fixture, proxy *testbroker.Proxy) {
				if name == "type L" && f.AtLeast(3, 13) {
					return // This broker converts it.
				}
				f.settings.Prefetch = 10
				require.NoError(t, f.initialize())
				other := f.Name("other")
				var done ledger
				start := func() *service {
					s := f.prepare()
					s.router.AddConsumerHandler("handler", f.queue, s.subscriber, succeed)
					s.router.AddConsumerHandler("other", other, s.subscriber, done.work(10*ms))
					return s.run()
				}

				s := start()
				f.sendWithOddHeader(value)
				f.send(order("behind"))
				s.awaitIllness(f.queue, "cannot read", "spillway replay --queue "+f.queue,
					"--header 'spillway-unreadable-headers=*' --move-unreadable --to "+f.deadQueue)
				connections := proxy.Accepted()
				f.Publish("", other, numbered(32)...)
				time.Sleep(3 * time.Second)
				assert.LessOrEqual(t, proxy.Accepted()-connections, 8, "the backoff grows")
				assert.Len(t, f.logged("cannot read"), 1)
				if f.driver.own {
					done.await(t, 32)
					for n := range 32 {
						assert.Len(t, f.callsOf(strconv.Itoa(n)), 1)
					}
					assert.NotContains(t, fmt.Sprint(s.rabbit.Health()), other)
				}

				s.stop()
				f.awaitConsumers(f.queue, 0)
				f.AwaitDepth(f.queue, 2)
				_, err := f.openQueue(f.queue).Replay(t.Context(),
					errorqueue.Selection{Headers: map[string]string{"spillway-unreadable-headers": "*"}},
					errorqueue.ReplayOptions{MoveUnreadable: true, To: f.deadQueue})
				require.NoError(t, err)
				assert.Equal(t, "odd", string(f.Take(f.deadQueue, 1)[0].Body))
				start()
				f.awaitCalls("behind", 1)
			})
		})
	}
}

func TestConsumingAndHealthRecoverOnceAnUnreadableMessageIsGone(t *testing.T) {
	onEachReconnecting(t, drivers, func(t *testing.T, f *fixture, _ *testbroker.Proxy) {
		require.NoError(t, f.initialize())
		f.sendWithOddHeader(make([]any, 9000))
		s := f.start(succeed)
		s.awaitIllness(f.queue, "cannot read")
		testbroker.Eventually(t, "the message is purged", func() (purged bool) {
			f.Do(func(channel *amqp091.Channel) error {
				count, err := channel.QueuePurge(f.queue, false)
				purged = count > 0
				return err
			})
			return purged
		})
		f.send(order("next"))
		f.await(recoverer.Handled, 1)
		s.awaitRecovery()
	})
}

// Watermill's subscriber skips its topology builder if it has not got its connection back within 100 ms.
func TestHealthNamesAnUnreadableMessageWhereConnectingIsSlow(t *testing.T) {
	onEachReconnecting(t, []driver{watermills}, func(t *testing.T, f *fixture, _ *testbroker.Proxy) {
		require.NoError(t, f.initialize())
		f.config.Connection.AmqpConfig = &amqp091.Config{Dial: func(network, address string) (net.Conn, error) {
			time.Sleep(200 * ms)
			return net.Dial(network, address)
		}}
		f.sendWithOddHeader(make([]any, 9000))
		s := f.start(succeed)
		s.awaitIllness(f.queue, "cannot read")
		assert.Len(t, f.logged("Consuming has stopped"), 1)
	})
}

func TestAnUnreadableMessageThatInterruptsTheStartOfAnotherSubscription(t *testing.T) {
	onEachReconnecting(t, []driver{watermills, spillways}, func(t *testing.T, f *fixture, proxy *testbroker.Proxy) {
		interrupt := make(chan struct{}, 1)
		f.config.TopologyBuilder = &hookedBuilder{before: func() {
			select {
			case <-interrupt:
				connections := proxy.Accepted()
				f.sendWithOddHeader(make([]any, 9000))
				testbroker.Eventually(t, "the connection is lost", func() bool { return proxy.Accepted() > connections })
			default:
			}
		}}
		s := f.start(succeed)
		f.awaitConsumers(f.queue, 1)
		interrupt <- struct{}{}
		messages, err := s.subscriber.Subscribe(t.Context(), f.Name("other"))
		if !f.driver.own {
			require.ErrorContains(t, err, "spillway replay --queue "+f.queue, "it fails, but says why")
			return
		}
		require.NoError(t, err)
		f.Publish("", f.Name("other"), order("one"))
		assert.True(t, testbroker.Receive(t, messages).Ack())
	})
}

func withBody(id string, size int) amqp091.Publishing {
	msg := order(id)
	msg.Body = bytes.Repeat([]byte{'x'}, size)
	return msg
}

func testALoweredMessageSize(t *testing.T, node *testbroker.Node) {
	setMaxSize := func(bytes string) {
		_, err := node.Eval("application:set_env(rabbit, max_message_size, " + bytes + "), persistent_term:put(max_message_size, " + bytes + ").")
		require.NoError(t, err)
	}
	var fixtures []*fixture
	for _, d := range everyDriver {
		f := newFixture(t, d, testbroker.Connect(t, node.URL()))
		if f.settings.Retry.MaxAttempts = 1; d.v3 {
			f.retryOnceAfter(0)
		}
		require.NoError(t, f.initialize())
		f.send(withBody("large", 20_000), withBody("larger", 30_000))
		f.send(numbered(20)...)
		fixtures = append(fixtures, f)
	}
	setMaxSize("10000")

	services, ledgers, mended := make([]*service, len(fixtures)), make([]ledger, len(fixtures)), make(chan struct{})
	for i, f := range fixtures {
		services[i] = f.start(func(msg *message.Message) error {
			select {
			case <-mended:
			default:
				if strings.HasPrefix(msg.UUID, "large") {
					return errDown
				}
			}
			return ledgers[i].work(0)(msg)
		})
		services[i].awaitIllness(f.queue, `message "large`, "too large")
		if f.driver.own {
			ledgers[i].await(t, 20)
		}
	}
	close(mended)
	for i, s := range services {
		ledgers[i].await(t, 22)
		s.awaitRecovery()
	}
}

func TestLargeMessagesOnASlowLinkAreEachParkedOnce(t *testing.T) {
	// Each needs a small part of the timeout, and together they need twice all of it.
	const count, size, bytesPerSecond = 32, 128 << 10, 512 << 10
	f := on(t, spillways)
	proxy := testbroker.NewProxy(t, f.URL)
	f.config.Connection.AmqpURI = proxy.URL
	f.settings.Concurrency, f.settings.BrokerTimeout = count, 4*time.Second
	failNow := make(chan struct{})
	s := f.start(func(*message.Message) error {
		<-failNow
		return errDown
	})
	for n := range count {
		f.send(withBody(strconv.Itoa(n), size))
	}
	f.awaitUnsettled(count)
	proxy.Limit(bytesPerSecond)
	close(failNow)

	for _, event := range f.await(recoverer.Republished, count) {
		require.NoError(t, event.RecoverErr)
	}
	f.finish(s)
	f.assertDepths(0, count, 0)
}
