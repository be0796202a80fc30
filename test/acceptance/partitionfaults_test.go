package acceptance

import (
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/lock"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

// changeBehindAStranger has a consumer of the test's own hold the messages of the only partition, and the marker of a change to two.
func (f *fixture) changeBehindAStranger(total int, handler message.NoPublishHandlerFunc) (old string, stranger *amqp091.Channel, marker amqp091.Delivery) {
	f.settings.Topology.QueueType = "quorum"
	f.orderByCustomer(1, 2*total)
	old = f.partition(1)[0]
	s := f.start(succeed)
	testbroker.Eventually(f.t, "the partition is consumed", func() bool { return f.exists(old) && f.Inspect(old).Consumers == 1 })
	s.stop()

	stranger, deliveries := f.consumeByHand(old, 2*total)
	f.Publish("", old, history("ann", 0, total)...)
	f.partition(2)
	f.start(handler)
	for range total + 1 {
		marker = testbroker.Receive(f.t, deliveries)
	}
	_, isMarker := wire.MarkerToken(&marker)
	require.True(f.t, isMarker)
	return old, stranger, marker
}

func (f *fixture) consumeByHand(queue string, prefetch int) (*amqp091.Channel, <-chan amqp091.Delivery) {
	connection, err := amqp091.Dial(f.URL)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = connection.Close() })
	var channel *amqp091.Channel
	testbroker.Eventually(f.t, "the lock is free", func() bool {
		channel, err = connection.Channel()
		require.NoError(f.t, err)
		return lock.Take(channel, queue) == nil
	})
	require.NoError(f.t, channel.Qos(prefetch, 0, false))
	deliveries, err := channel.Consume(queue, "", false, false, false, false, nil)
	require.NoError(f.t, err)
	return channel, deliveries
}

//ci:every-broker
func TestAMarkerThatComesBackAheadOfMessagesLosesNone(t *testing.T) {
	const total = 20
	f := on(t, spillways)
	var handled ledger
	old, stranger, marker := f.changeBehindAStranger(total, handled.work(100*ms))
	require.NoError(t, stranger.Cancel(marker.ConsumerTag, false))
	require.NoError(t, marker.Nack(false, true))
	require.NoError(t, stranger.Close())

	handled.await(t, total)
	testbroker.Eventually(t, "the old partition is gone", func() bool { return !f.exists(old) })
}

//ci:every-broker
func TestAChangeOfPartitionsOutlivesAPurge(t *testing.T) {
	f, books := on(t, spillways), newAccounts(t)
	_, stranger, marker := f.changeBehindAStranger(5, books.check(succeed))
	require.NoError(t, marker.Ack(true))
	require.NoError(t, stranger.Close())

	f.send(history("bob", 0, 5)...)
	books.await(t, 5)
}

func TestAQuorumQueueThatExpiresIsRefusedPartitions(t *testing.T) {
	f := on(t, spillways)
	f.config.Queue.Arguments = table{"x-queue-type": "quorum", "x-expires": int64(time.Hour / ms)}
	f.partition(2)
	assert.ErrorContains(t, f.initialize(), "x-expires")
}

// tellLeader suspends or resumes the process that leads a quorum queue.
func tellLeader(t *testing.T, node *testbroker.Node, queue, verb string) {
	_, err := node.Eval(fmt.Sprintf(`{ok, Queue} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>)),
		{Leader, _} = amqqueue:get_pid(Queue), sys:%s(Leader).`, queue, verb))
	assert.NoError(t, err)
}

// The broker counts neither messages nor consumers in a quorum queue whose leader is slow.
func TestWhileALeaderStalls(t *testing.T) {
	testbroker.Slow(t)
	t.Parallel()
	node := testbroker.Private(t)
	run := func(name string, test func(*testing.T, *fixture)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, spillways, testbroker.Connect(t, node.URL()))
			f.settings.Topology.QueueType = "quorum"
			test(t, f)
		})
	}
	stall := func(f *fixture, during func()) {
		tellLeader(f.t, node, f.queue, "suspend")
		resumed := make(chan struct{})
		time.AfterFunc(4*time.Second, func() { tellLeader(f.t, node, f.queue, "resume"); close(resumed) })
		during()
		<-resumed
	}

	run("a shutdown at a lower prefetch keeps the order", func(t *testing.T, f *fixture) {
		const total, prefetch = 100, 10
		books := newAccounts(t)
		f.orderByCustomer(1, total)
		require.NoError(t, f.initialize())
		f.send(history("ann", 0, total)...)
		f.runUntil(books, 0, total).stop()
		f.assertDepths(total, 0, 0)

		f.settings.Prefetch = prefetch
		stalled := make(chan struct{})
		s := f.start(books.check(func(*message.Message) error {
			if <-stalled; books.count() == prefetch/2 {
				return middleware.Unavailable(errDown)
			}
			return nil
		}))
		f.AwaitDepth(f.queue, total-prefetch)
		stall(f, func() {
			close(stalled)
			f.await(recoverer.Paused, 1)
			s.stop()
		})
		f.assertDepths(total-prefetch/2, 0, 0)
		f.start(books.check(succeed))
		books.await(t, total)
	})

	run("a standby does not get ahead of a replica that has died", func(t *testing.T, f *fixture) {
		const total = 100
		b, proxy := newBank(f, 10), f.throughProxy()
		require.NoError(t, f.initialize())
		f.send(history("ann", 0, total)...)
		f.runUntil(newAccounts(t), 0, total)
		f.config.Connection.AmqpURI = f.URL
		b.open()
		f.awaitLogged("Standing by")
		stall(f, proxy.Down)
		b.accounts.await(t, total)
	})

	run("the partitions of a lost replica are taken, though replicas cannot be counted", func(t *testing.T, f *fixture) {
		b := newBranches(f)
		b.books.repeats = true
		f.partition(4)
		survivor := b.open()
		b.awaitShares(4)
		proxy := f.throughProxy()
		b.open()
		b.awaitShares(2, 2)

		tellLeader(t, node, f.Name("work.replicas"), "suspend")
		defer tellLeader(t, node, f.Name("work.replicas"), "resume")
		proxy.Down()
		b.awaitShares(4)
		survivor.awaitIllness("counts the replicas")
	})
}
