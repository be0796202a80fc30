package acceptance

import (
	"maps"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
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

const placed = "order.placed"

// deadLetterByKey gives the work queue a direct dead-letter exchange with no fixed key, and returns the queue that is bound to it.
func (f *fixture) deadLetterByKey(kind string) (graveyard string) {
	graveyard = f.Name("graveyard")
	f.DeclareQueue(graveyard, nil)
	f.Bind(f.Name("their.dlx"), "direct", placed, graveyard)
	f.config.Queue.Arguments = table{"x-queue-type": kind, "x-dead-letter-exchange": f.Name("their.dlx")}
	f.Name("work.return")
	return graveyard
}

func (f *fixture) placeOrder() {
	f.Bind(f.Name("orders"), "direct", placed, f.queue)
	f.Publish(f.Name("orders"), placed, order("one"))
}

// rejectInTheBroker has the broker dead-letter the next message of the work queue, as it would one that expires.
func (f *fixture) rejectInTheBroker() {
	f.awaitConsumers(f.queue, 0)
	f.AwaitDepth(f.queue, 1)
	f.Do(func(channel *amqp091.Channel) error {
		delivery, _, err := channel.Get(f.queue, false)
		if err != nil {
			return err
		}
		return delivery.Reject(false)
	})
}

// getAndReturn leaves the head of the work queue marked as redelivered.
func (f *fixture) getAndReturn() {
	f.AwaitDepth(f.queue, 1)
	f.Do(func(channel *amqp091.Channel) error { _, _, err := channel.Get(f.queue, false); return err })
	f.AwaitDepth(f.queue, 1)
}

func (f *fixture) openQueue(name string) *errorqueue.Queue {
	queue, err := errorqueue.Open(f.t.Context(), errorqueue.Config{URL: f.URL, Queue: name})
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = queue.Close() })
	return queue
}

//ci:every-broker
func TestAMessageKeepsItsWayToTheQueuesOwnDeadLetterExchange(t *testing.T) {
	requeue := func(*message.Message) error { return middleware.Requeue(errDown) }
	// Each trip ends with the service stopped, and the message on its way back to the work queue.
	trips := map[string]func(*fixture){
		"delayed retry": func(f *fixture) {
			f.retryOnceAfter(10 * ms)
			f.waitQueue("10ms.keyed")
			s := f.start(func(msg *message.Message) error {
				if len(f.callsOf(msg.UUID)) == 1 {
					return errDown
				}
				<-msg.Context().Done()
				return errDown
			})
			f.placeOrder()
			f.awaitCalls("one", 2)
			s.stop()
		},
		"requeue copy": func(f *fixture) {
			s := f.start(requeue)
			f.placeOrder()
			f.await(recoverer.Requeued, 5)
			s.stop()
		},
		"side queue": func(f *fixture) {
			f.settings.CrashLimit = 5
			f.Name("work.suspects")
			require.NoError(f.t, f.initialize())
			f.placeOrder()
			f.getAndReturn()
			s := f.start(func(msg *message.Message) error {
				if len(f.callsOf(msg.UUID)) == 1 {
					return requeue(msg)
				}
				<-msg.Context().Done()
				return errDown
			})
			f.awaitCalls("one", 2)
			s.stop()
		},
		"replay": func(f *fixture) {
			s := f.start(fail)
			f.placeOrder()
			f.await(recoverer.Republished, 1)
			f.finish(s)
			_, err := f.openQueue(f.errorQueue).Replay(f.t.Context(), errorqueue.Selection{All: true}, errorqueue.ReplayOptions{})
			require.NoError(f.t, err)
		},
	}
	t.Parallel()
	for name, trip := range trips {
		for _, d := range bothSubscribers {
			if name == "side queue" && !d.own {
				continue
			}
			t.Run(name+"/"+d.name, func(t *testing.T) {
				f := on(t, d)
				f.settings.DrainTimeout, f.settings.RequeuePause = 0, ms
				graveyard := f.deadLetterByKey("quorum")
				trip(f)
				f.rejectInTheBroker()
				copied := f.Take(graveyard, 1)[0]
				assert.Equal(t, placed, copied.Headers["x-original-routingKey"], "it has been copied")

				// The same message, rejected by Spillway this time.
				delete(copied.Headers, "x-death")
				f.Publish("", f.queue, unchanged(copied))
				f.start(refuse)
				assert.Equal(t, errDown.Error(), f.Take(graveyard, 1)[0].Headers["x-exception"])
			})
		}
	}
}

func (f *fixture) awaitCalls(id string, n int) {
	f.t.Helper()
	testbroker.Eventually(f.t, id+" has had "+strconv.Itoa(n)+" calls", func() bool { return len(f.callsOf(id)) >= n })
}

func TestASuspectThatIsRejectedReachesTheQueuesOwnDeadLetterExchange(t *testing.T) {
	f := on(t, spillways)
	graveyard := f.deadLetterByKey("classic")
	f.settings.CrashLimit, f.settings.BrokerReject = 2, true
	f.Name("work.suspects")
	require.NoError(t, f.initialize())
	f.placeOrder()
	f.getAndReturn()
	f.start(refuse)
	f.Take(graveyard, 1)
}

func TestARetriedMessageExpiresIntoTheDeadLetterExchangeOfAnExistingQueue(t *testing.T) {
	onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
		graveyard := f.deadLetterByKey("classic")
		f.config.Queue.Arguments["x-message-ttl"] = 100
		f.DeclareQueue(f.queue, f.config.Queue.Arguments)
		f.config.Queue.Arguments = nil
		f.retryOnceAfter(2 * time.Second)
		f.waitQueue("2s.keyed")
		s := f.start(fail)
		f.awaitConsumers(f.queue, 1)
		f.placeOrder()
		f.await(recoverer.Delayed, 1)
		f.finish(s)
		assert.Equal(t, "one", string(f.Take(graveyard, 1)[0].Body))
	})
}

func TestKeepRoutingKeyServesADeadLetterPolicy(t *testing.T) {
	onEachVirtualHost(t, onlySpillways, func(t *testing.T, f *fixture, host *testbroker.VirtualHost) {
		graveyard := f.deadLetterByKey("classic")
		host.SetPolicy("dead", `\.work$`, 0, table{"dead-letter-exchange": f.Name("their.dlx")})
		f.config.Queue.Arguments = nil
		f.retryOnceAfter(10 * ms)
		f.settings.Topology.KeepRoutingKey, f.settings.Topology.DeadLetterArguments, f.settings.Topology.Declare = true, false, false
		f.settings.BrokerReject, f.settings.Recoverer = true, preset.Reject
		f.importDefinitions(host)
		f.start(fail)
		f.placeOrder()
		assert.Equal(t, int64(1), f.Take(graveyard, 1)[0].Headers["x-retry-count"])
	})
}

func TestAWaitDoesNotDependOnOtherMessagesPriorities(t *testing.T) {
	onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
		const ordinary = 10
		f.retryOnceAfter(time.Second)
		f.waitQueue("1s")
		f.waitQueue("1s.high")
		var back, urgentBack atomic.Int32
		f.start(func(msg *message.Message) error {
			delivery, _ := preset.DeliveryFromCtx(msg.Context())
			switch {
			case middleware.AttemptFromCtx(msg.Context()) == 1:
				return errDown
			case delivery.Priority == 0:
				back.Add(1)
			case assert.EqualValues(t, 5, delivery.Priority):
				urgentBack.Add(1)
			}
			return nil
		})
		f.send(numbered(ordinary)...)
		f.await(recoverer.Delayed, ordinary)

		// Each of these would take the head of the wait queue before the last has left it.
		urgent := order("urgent")
		urgent.Priority = 5
		for urgentBack.Load() < 4 {
			f.send(urgent)
			f.await(recoverer.Delayed, 1)
			time.Sleep(600 * ms)
		}
		assert.EqualValues(t, ordinary, back.Load())
	})
}

func TestPrioritiesPutsTheirWaitQueuesInDefinitions(t *testing.T) {
	onEachVirtualHost(t, onlySpillways, func(t *testing.T, f *fixture, host *testbroker.VirtualHost) {
		f.retryOnceAfter(10 * ms)
		f.settings.Topology.Declare = false
		urgent := order("urgent")
		urgent.Priority = 9
		for _, waitQueue := range []string{"10ms", "10ms.high"} {
			f.settings.Topology.Priorities = waitQueue == "10ms.high"
			f.importDefinitions(host)
			s := f.start(fail)
			f.send(urgent)
			assert.Equal(t, f.waitQueue(waitQueue), f.await(recoverer.Delayed, 1)[0].Destination)
			assert.Equal(t, urgent.Priority, f.Take(f.errorQueue, 1)[0].Priority)
			f.finish(s)
		}
	})
}

// unchanged is what the management page or a shovel publishes.
func unchanged(d amqp091.Delivery) amqp091.Publishing {
	return amqp091.Publishing{Headers: maps.Clone(d.Headers), Body: d.Body, DeliveryMode: d.DeliveryMode}
}

//ci:every-broker
func TestAParkedMessageThatIsMovedBackUnchangedGetsAFreshBudget(t *testing.T) {
	t.Parallel()
	for name, stateless := range map[string]bool{"delayed retry": true, "stateful retry": false} {
		t.Run(name, func(t *testing.T) {
			onEachSubscriber(t, func(t *testing.T, f *fixture) {
				if f.settings.Retry.Stateless = stateless; stateless {
					f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 1, []time.Duration{0, ms}
				}
				f.waitQueue("1ms")
				f.start(fail)
				f.send(order("one"))
				f.send(unchanged(f.Take(f.errorQueue, 1)[0]))
				assert.Subset(t, f.Take(f.errorQueue, 1)[0].Headers, table{"spillway-attempts": int64(3), "x-retry-count": int64(2)})
				assert.Len(t, f.callsOf("one"), 6)
			})
		})
	}
}

func TestARetriedMessageThatTheBrokerParkedGetsAFreshBudget(t *testing.T) {
	t.Parallel()
	for name, crashLimit := range map[string]int{"directly": 0, "through the side queue": 2} {
		t.Run(name, func(t *testing.T) {
			f := on(t, spillways)
			f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 1, []time.Duration{0, 0}
			f.settings.BrokerReject, f.settings.Recoverer = true, preset.Reject
			s := f.start(fail)
			f.send(order("one"))
			parked := f.Take(f.deadQueue, 1)[0]
			f.finish(s)

			f.settings.CrashLimit = crashLimit
			f.Name("work.suspects")
			f.send(unchanged(parked))
			f.getAndReturn()
			f.start(fail)
			f.Take(f.deadQueue, 1)
			assert.Len(t, f.callsOf("one"), 6)
		})
	}
}

func TestTwoHandlersOnOneTopicGetTheirOwnRetriesOrAreRefused(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		f.useGeneratedNames()
		f.retryOnceAfter(0)
		s := f.prepare()
		if !f.driver.own {
			defer s.subscriber.Close()
			_, err := s.subscriber.Subscribe(t.Context(), f.topic)
			require.NoError(t, err)
			_, err = s.subscriber.Subscribe(t.Context(), f.topic)
			require.ErrorContains(t, err, "a Config of its own")
			require.ErrorContains(t, err, f.topic)
			return
		}
		var done ledger
		s.router.AddConsumerHandler("failing", f.topic, s.subscriber, fail)
		s.router.AddConsumerHandler("healthy", f.topic, s.subscriber, done.work(0))
		s.run()
		f.Publish(f.topic, "", order("one"))
		assert.Subset(t, f.Take(f.errorQueue, 1)[0].Headers, table{"spillway-handler": "failing", "spillway-attempts": int64(2)})
		done.await(t, 1)
		assert.Len(t, f.callsOf("one"), 3)
	})
}

// useGeneratedNames gives each subscription to the topic a queue of its own.
func (f *fixture) useGeneratedNames() {
	var count atomic.Int32
	f.topic = f.Name("events")
	f.config = amqp.NewDurablePubSubConfig(f.URL, func(string) string { return f.Name("generated" + strconv.Itoa(int(count.Add(1)))) })
}

func TestTwoQueuesOfOneTopicWithoutDelayedRetryGetAWarningAndShowInHealth(t *testing.T) {
	f := on(t, watermills)
	f.useGeneratedNames()
	f.declareFull(f.errorQueue)
	f.declareFull(f.deadQueue)
	s := f.prepare()
	s.router.AddConsumerHandler("failing", f.topic, s.subscriber, fail)
	s.router.AddConsumerHandler("healthy", f.topic, s.subscriber, succeed)
	s.run()
	assert.Len(t, f.logged("will not name their queue"), 1)
	f.Publish(f.topic, "", order("stuck"))
	s.awaitIllness(`"stuck"`, "cannot be parked")
}
