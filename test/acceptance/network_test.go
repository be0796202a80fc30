package acceptance

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/recoverer"
)

func (f *fixture) throughProxy() *testbroker.Proxy {
	proxy := testbroker.NewProxy(f.t, f.URL)
	f.config.Connection.AmqpURI = proxy.URL
	return proxy
}

// hookedBuilder calls a function before it declares.
type hookedBuilder struct {
	amqp.DefaultTopologyBuilder
	before func()
}

func (b *hookedBuilder) BuildTopology(channel *amqp091.Channel, queue, exchange string, config amqp.Config, logger watermill.LoggerAdapter) error {
	b.before()
	return b.DefaultTopologyBuilder.BuildTopology(channel, queue, exchange, config, logger)
}

func TestALazyStartOutlivesACutAtAnyStep(t *testing.T) {
	testbroker.Slow(t)
	f := on(t, spillways)
	proxy := f.throughProxy()
	f.settings.LazyConnect, f.settings.DelayedRetry, _ = true, []time.Duration{time.Hour}, f.waitQueue("1h")
	f.config.Connection.Reconnect = quickReconnects()
	f.orderByCustomer(1, 10)
	f.settings.HoldKeys = 1
	f.Name("work.keys")
	for step, wasCut := 1, true; wasCut; step++ {
		hasCut := proxy.CutAfter(step)
		s := f.start(succeed)
		wasCut = hasCut()
		proxy.CutAfter(0)
		f.send(charge("ann", step))
		f.awaitCalls(fmt.Sprint("ann/", step), 1)
		s.stop()
	}
}

func TestALazyStartFailsOnlyOnARefusalThatLasts(t *testing.T) {
	f := on(t, spillways)
	f.settings.LazyConnect = true
	refusal := &amqp091.Error{Code: amqp091.NotFound, Reason: "NOT_FOUND - no exchange 'events'"}
	builder := &refusingBuilder{refusal: refusal}
	f.config.TopologyBuilder = builder
	builder.left.Store(1)
	require.NoError(t, subscribeOnce(f))
	builder.left.Store(100)
	require.ErrorIs(t, subscribeOnce(f), refusal)
}

func subscribeOnce(f *fixture) error {
	s := f.prepare()
	defer s.subscriber.Close()
	_, err := s.subscriber.Subscribe(f.t.Context(), f.topic)
	return err
}

// refusingBuilder fails so many times.
type refusingBuilder struct {
	amqp.DefaultTopologyBuilder
	refusal error
	left    atomic.Int32
}

func (b *refusingBuilder) BuildTopology(channel *amqp091.Channel, queue, exchange string, config amqp.Config, logger watermill.LoggerAdapter) error {
	if b.left.Add(-1) >= 0 {
		return b.refusal
	}
	return b.DefaultTopologyBuilder.BuildTopology(channel, queue, exchange, config, logger)
}

func quickReconnects() *amqp.ReconnectConfig {
	return &amqp.ReconnectConfig{BackoffInitialInterval: 10 * ms, BackoffMultiplier: 1, BackoffMaxInterval: 10 * ms}
}

func TestAShutdownDoesNotWaitForARedeclarationOnASilentNetwork(t *testing.T) {
	f := on(t, spillways)
	proxy := f.throughProxy()
	var running atomic.Bool
	silenced := make(chan struct{}, 10)
	f.config.TopologyBuilder = &hookedBuilder{before: func() {
		if running.Load() {
			proxy.Silence()
			silenced <- struct{}{}
		}
	}}
	s := f.start(succeed)
	running.Store(true)
	f.DeleteQueue(f.queue)
	testbroker.Receive(t, silenced)

	started := time.Now()
	s.stop()
	assert.Less(t, time.Since(started), f.settings.BrokerTimeout/4)
}

func TestParkingOnASilentNetworkWaitsOneTimeoutAndNotOneForEachMessage(t *testing.T) {
	const count = 32
	f := on(t, spillways)
	proxy := f.throughProxy()
	require.NoError(t, f.initialize())
	f.settings.Concurrency, f.settings.BrokerTimeout = count, 2*time.Second
	silenced := make(chan struct{})
	s := f.start(func(msg *message.Message) error {
		<-silenced
		return refuse(msg)
	})
	f.send(numbered(count)...)
	f.awaitUnsettled(count)
	f.DeleteQueue(f.deadQueue)
	proxy.Silence()
	close(silenced)

	started := time.Now()
	f.await(recoverer.Requeued, count)
	s.awaitIllness(f.queue, "cannot be parked", "no answer")
	s.stop()
	assert.Less(t, time.Since(started), count/2*f.settings.BrokerTimeout)
}

func TestALostConnectionCancelsHandlersUnlessTheyAreToFinish(t *testing.T) {
	t.Parallel()
	for name, finish := range map[string]bool{"by default": false, "finish-on-disconnect": true} {
		t.Run(name, func(t *testing.T) {
			const count = 16
			f := on(t, spillways)
			proxy := f.throughProxy()
			f.settings.Concurrency, f.settings.FinishOnDisconnect, f.settings.DrainTimeout = count, finish, testbroker.Patience
			answered := make(chan struct{})
			var charged ledger
			var cancelled atomic.Int32
			s := f.start(func(msg *message.Message) error {
				if len(f.callsOf(msg.UUID)) > 1 {
					assert.Equal(t, finish, charged.has(msg.UUID), "an inbox would know this message")
					return nil
				}
				select {
				case <-answered:
					charged.add(msg.UUID)
					return nil
				case <-msg.Context().Done():
					cancelled.Add(1)
					return errDown
				}
			})
			f.send(numbered(count)...)
			for _, msg := range numbered(count) {
				f.awaitCalls(string(msg.Body), 1)
			}
			proxy.Down()
			s.awaitIllness(f.queue, "not consuming")
			if finish {
				close(answered)
				charged.await(t, count)
			}
			proxy.Up()

			for _, msg := range numbered(count) {
				f.awaitCalls(string(msg.Body), 2)
			}
			f.finish(s)
			f.assertDepths(0, 0, 0)
			assert.EqualValues(t, count-charged.count(), cancelled.Load())
		})
	}
}

func (l *ledger) has(id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.handled[id] > 0
}

func TestFinishOnDisconnectEndsAtTheDrainTimeout(t *testing.T) {
	f := on(t, spillways)
	proxy := f.throughProxy()
	f.settings.FinishOnDisconnect, f.settings.DrainTimeout = true, 300*ms
	f.start(func(msg *message.Message) error {
		if len(f.callsOf(msg.UUID)) == 1 {
			<-msg.Context().Done()
			return errDown
		}
		return nil
	})
	f.send(order("one"))
	f.awaitCalls("one", 1)
	cutAt := time.Now()
	proxy.Down()
	proxy.Up()
	require.Equal(t, 1, f.await(recoverer.Handled, 1)[0].Attempts, "the lost connection costs no attempt")
	assert.GreaterOrEqual(t, f.callsOf("one")[1].Sub(cutAt), f.settings.DrainTimeout)
}
