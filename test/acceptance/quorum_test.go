package acceptance

import (
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// These are the ways in which quorum queues differ between RabbitMQ's versions.

// requeuesCount reports whether a requeue counts toward the delivery limit. Watermill's subscriber nacks, which on RabbitMQ 4.3 does not.
func (f *fixture) requeuesCount() bool { return f.driver.own || !f.AtLeast(4, 3) }

//ci:every-broker
func TestAMessageThatIsAlwaysRequeuedLetsTheOthersPass(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.config.Queue.Arguments, f.settings.Prefetch = table{"x-queue-type": "quorum"}, 1
		require.NoError(t, f.initialize())
		f.send(append([]amqp091.Publishing{order("stubborn")}, numbered(10)...)...)
		f.start(func(msg *message.Message) error {
			if msg.UUID == "stubborn" {
				return middleware.Requeue(errDown)
			}
			return nil
		})
		f.await(recoverer.Handled, 10)
	})
}

//ci:every-broker
func TestASingleActiveConsumerHandsOverInOrder(t *testing.T) {
	const messages, restarts = 120, 5
	f := on(t, spillways)
	// The config does not tell that the queue has a single active consumer.
	f.DeclareQueue(f.queue, table{"x-queue-type": "quorum", "x-single-active-consumer": true})
	f.settings.Prefetch, f.settings.Concurrency = 10, 1
	f.send(numbered(messages)...)
	var mu sync.Mutex
	var handled []int
	passes := make(chan struct{}, 2*messages)
	handle := func(msg *message.Message) error {
		select {
		case <-passes:
		case <-time.After(100 * ms):
		}
		number, _ := strconv.Atoi(msg.UUID)
		mu.Lock()
		defer mu.Unlock()
		handled = append(handled, number)
		return nil
	}
	let := func(n int) {
		for range n {
			passes <- struct{}{}
		}
		testbroker.Eventually(t, "they are handled", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return len(passes) == 0 || len(handled) >= messages
		})
	}

	active := f.start(handle)
	for round := range restarts {
		standby := f.start(handle)
		let(11)
		restart(active, round)
		active = standby
	}
	let(messages - 11)
	f.await(recoverer.Handled, messages)

	active.stop()
	assert.True(t, slices.IsSorted(handled), "%v", handled)
}

//ci:every-broker
func TestBadMessagesInAQuorumQueueMakeWayForOtherProbes(t *testing.T) {
	t.Parallel()
	for name, badPriority := range map[string]uint8{"of their priority": 2, "of none": 0} {
		t.Run(name, func(t *testing.T) {
			onEachSubscriber(t, func(t *testing.T, f *fixture) {
				const bad, healthy = 3, 10
				f.probeQuickly()
				f.settings.Outage.After, f.settings.Prefetch = 2, 1
				f.config.Queue.Arguments = table{"x-queue-type": "quorum"}
				require.NoError(t, f.initialize())
				messages := numbered(bad + healthy)
				for i := range messages {
					if messages[i].Priority = 2; i < bad {
						messages[i].Priority = badPriority
					}
				}
				f.send(messages...)

				f.start(func(msg *message.Message) error {
					if number, _ := strconv.Atoi(msg.UUID); number >= bad {
						return nil
					}
					delivery, _ := preset.DeliveryFromCtx(msg.Context())
					assert.Equal(t, badPriority, delivery.Priority)
					return errDown
				})
				f.await(recoverer.Handled, healthy)
				for _, parked := range f.Take(f.errorQueue, bad) {
					assert.Equal(t, badPriority, parked.Priority)
				}
			})
		})
	}
}

func TestADeletedQueueIsNotTakenForAConsumerTimeout(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.config.Queue.Arguments = table{"x-queue-type": "quorum"}
		entered, deleted := make(chan struct{}, 1), make(chan struct{})
		s := f.start(func(msg *message.Message) error {
			if msg.UUID == "running" {
				entered <- struct{}{}
				<-deleted
			}
			return nil
		})
		f.send(order("running"))
		testbroker.Receive(t, entered)
		f.DeleteQueue(f.queue)
		if f.driver.own {
			testbroker.Eventually(t, "the loss is logged", func() bool { return len(f.logged("Consuming has stopped")) > 0 })
		} else {
			s.awaitIllness("cancelled")
		}
		close(deleted)
		assert.Empty(t, f.logged("consumer timeout"))
	})
}
