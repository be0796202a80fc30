package acceptance

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// partition sets the number of partitions for the services that start from now on, and returns their names.
func (f *fixture) partition(count int) (names []string) {
	f.settings.Partitions = count
	f.Name("work.keys")
	f.Name("work.replicas")
	for i := range count {
		names = append(names, f.Name(topology.PartitionName("work", i, count)))
	}
	return names
}

func (f *fixture) exists(queue string) bool {
	return f.Try(func(channel *amqp091.Channel) error {
		_, err := channel.QueueDeclarePassive(queue, true, false, false, false, nil)
		return err
	}) == nil
}

// branches is replicas of one ordered service, under traffic for as long as a test waits for something.
type branches struct {
	*fixture
	books *accounts
	sent  int

	mu sync.Mutex
	// handledBy is the replica that has last handled a message of each customer.
	handledBy map[string]int
	started   int
}

// customers are enough to have some in each of six partitions.
const customers = 24

func newBranches(f *fixture) *branches {
	f.orderByCustomer(4, 24)
	return &branches{fixture: f, books: newAccounts(f.t), handledBy: map[string]int{}}
}

func (b *branches) open() *service {
	b.started++
	replica := b.started
	return b.start(b.books.check(func(msg *message.Message) error {
		<-time.After(ms)
		b.mu.Lock()
		defer b.mu.Unlock()
		b.handledBy[msg.Metadata.Get("customer")] = replica
		return nil
	}))
}

// trade sends each customer's next few messages.
func (b *branches) trade() {
	var all []amqp091.Publishing
	for range 3 {
		for customer := range customers {
			all = append(all, charge(fmt.Sprint("c", customer), b.sent/customers))
		}
		b.sent += customers
	}
	b.send(all...)
}

// tradeUntil leaves messages on their way when it returns.
func (b *branches) tradeUntil(what string, reached func() bool) {
	b.t.Helper()
	testbroker.Eventually(b.t, what, func() bool {
		if b.sent-b.books.count() < 10*customers {
			b.trade()
			<-time.After(50 * ms)
		}
		return reached()
	})
	b.trade()
}

// awaitShares waits until the replicas have so many partitions each, in ascending order.
func (b *branches) awaitShares(want ...int) {
	b.t.Helper()
	b.tradeUntil(fmt.Sprint("the shares are ", want), func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		owners, shares := map[int]int{}, map[int]int{}
		for customer, replica := range b.handledBy {
			index := keyhash.Partition(keyhash.Digest(customer), b.settings.Partitions)
			if other, seen := owners[index]; seen && other != replica {
				return false
			}
			owners[index] = replica
		}
		for _, replica := range owners {
			shares[replica]++
		}
		return slices.Equal(want, slices.Sorted(maps.Values(shares)))
	})
}

func (b *branches) settle() { b.t.Helper(); b.books.await(b.t, b.sent) }

//ci:every-broker
func TestReplicasSharePartitionsEvenlyAndHandThemOverWithNoRepeat(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		b := newBranches(f)
		// The queue is there already, and the first replica knows nothing of partitions.
		plain := b.open()
		b.trade()
		f.partition(5)
		first := b.open()
		require.NoError(t, first.rabbit.Health())
		b.trade()
		plain.stop()
		b.awaitShares(5)

		second, third := b.open(), b.open()
		b.awaitShares(1, 2, 2)
		first.stop()
		b.awaitShares(2, 3)
		b.settle()
		assert.NoError(t, second.rabbit.Health())
		assert.NoError(t, third.rabbit.Health())
		assert.Empty(t, f.logs.Captured()[watermill.ErrorLogLevel])
	})
}

//ci:every-broker
func TestTheNumberOfPartitionsChangesUnderTrafficAndBackToNone(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		b := newBranches(f)
		old := f.partition(2)
		running := b.open()
		b.awaitShares(2)
		for _, count := range []int{3, 0} {
			names := f.partition(count)
			next := b.open()
			b.trade()
			running.stop()
			b.tradeUntil("the old partitions are gone", func() bool { return !slices.ContainsFunc(old, f.exists) })
			old, running = names, next
			b.settle()
		}
		assert.NoError(t, running.rabbit.Health())
		assert.Empty(t, f.logs.Captured()[watermill.ErrorLogLevel])
	})
}

func TestPartitionsSkipNothingWhenAReplicaIsCutOff(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		b := newBranches(f)
		b.books.repeats = true
		f.partition(4)
		proxy := f.throughProxy()
		reader := b.open()
		b.awaitShares(4)
		f.config.Connection.AmqpURI = f.URL
		b.open()
		b.awaitShares(2, 2)

		proxy.Down() // To the broker, this is a crash.
		b.awaitShares(4)
		require.Error(t, reader.rabbit.Health())
		proxy.Up()
		b.awaitShares(2, 2)
		b.settle()
		reader.awaitRecovery()
	})
}

//ci:every-broker
func TestNoKeyChangesItsPartitionWhenTheBrokerRestarts(t *testing.T) {
	testbroker.Slow(t)
	t.Parallel()
	node := testbroker.Private(t)
	f := newFixture(t, spillways, testbroker.Connect(t, node.URL()))
	b := newBranches(f)
	b.books.repeats = true
	f.partition(6)
	for range 3 {
		b.open()
	}
	b.awaitShares(2, 2, 2)
	for _, command := range []string{"stop_app", "start_app"} {
		_, err := node.Ctl(command)
		require.NoError(t, err)
	}
	b.trade()
	b.settle()
	b.awaitShares(2, 2, 2)
	b.settle()
}

func TestAFullPartitionHoldsUpOnlyItsOwnKeysAndSkipsNothing(t *testing.T) {
	f := on(t, spillways)
	f.orderByCustomer(1, 2)
	names := f.partition(2)
	full := keyhash.Partition(keyhash.Digest("ann"), 2)
	f.DeclareQueue(names[full], table{"x-single-active-consumer": true, "x-max-length": 1, "x-overflow": "reject-publish"})
	books, proceed := newAccounts(t), make(chan struct{})
	s := f.start(books.check(func(*message.Message) error { <-proceed; return nil }))
	f.send(history("ann", 0, 12)...)
	s.awaitAnswer("health tells", func(err error) bool { return err != nil })
	f.awaitLogged("cannot be moved to its partition")
	close(proceed)
	books.await(t, 12)
	s.awaitRecovery()
}

func TestTheWorkQueuesDeliveryLimitSendsNothingInAPartitionToTheTail(t *testing.T) {
	f := on(t, spillways)
	f.DeclareQueue(f.queue, table{"x-queue-type": "quorum", "x-delivery-limit": 2})
	f.orderByCustomer(1, 4)
	names, books := f.partition(1), newAccounts(t)
	f.send(history("ann", 0, 10)...)
	for range 2 {
		s := f.start(unavailable().call)
		f.await(recoverer.Paused, 1)
		f.AwaitDepth(names[0], 6)
		s.stop()
	}
	f.start(books.check(succeed))
	books.await(t, 10)
}

func TestAPartitionedMessageKeepsItsRouteAndItsQueuesName(t *testing.T) {
	f := on(t, spillways)
	f.orderByCustomer(2, 10)
	f.partition(3)
	seen := make(chan *message.Message, 10)
	var mended atomic.Bool
	f.start(func(msg *message.Message) error {
		if seen <- msg; mended.Load() {
			return nil
		}
		return middleware.Permanent(errDown)
	})
	f.Bind(f.Name("events"), "topic", "#", f.queue)
	f.Publish(f.Name("events"), "order.placed", charge("ann", 0))

	msg := testbroker.Receive(t, seen)
	delivery, _ := preset.DeliveryFromCtx(msg.Context())
	assert.Equal(t, []string{f.Name("events"), "order.placed"}, []string{delivery.Exchange, delivery.RoutingKey})
	assert.Equal(t, []string{"ann", "0", ""}, []string{msg.Metadata["customer"], msg.Metadata["n"], msg.Metadata["spillway-forwarded"]})
	f.AwaitDepth(f.deadQueue, 1)
	for parked, err := range f.openQueue(f.deadQueue).Messages(t.Context(), errorqueue.Selection{}) {
		require.NoError(t, err)
		assert.Equal(t, f.queue, parked.Origin)
		assert.NotContains(t, parked.Delivery.Headers, "spillway-forwarded")
	}
	mended.Store(true)
	f.replayAll(f.deadQueue)
	f.await(recoverer.Handled, 1)
}

func TestAHeldKeyOutlivesAChangeOfPartitions(t *testing.T) {
	f := on(t, spillways)
	b := newBank(f, 10, "ann/2")
	old := f.partition(2)
	s := b.open()
	f.send(slices.Concat(history("ann", 0, 50), history("bob", 0, 10))...)
	f.awaitFollowers("ann", 47)

	f.partition(3)
	b.open()
	b.open()
	s.stop()
	f.send(slices.Concat(history("ann", 50, 60), history("bob", 10, 20))...)
	f.awaitFollowers("ann", 57)
	b.accounts.await(t, 2+20)
	assert.False(t, f.exists(old[0]))

	b.broken.Clear()
	f.replayAll(f.errorQueue)
	b.accounts.await(t, 60+20)
	f.awaitHeld()
}

func TestAReleaseGoesOnInOrderThroughAHandOverAndAChangeOfPartitions(t *testing.T) {
	f := on(t, spillways)
	b := newBank(f, 10, "ann/0", "bob/0")
	// The release lasts for as long as the test needs it to.
	var hurry atomic.Bool
	f.inside = append(f.inside, func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if !hurry.Load() {
				<-time.After(200 * ms)
			}
			return h(msg)
		}
	})
	f.partition(2)
	first := b.open()
	f.send(slices.Concat(history("ann", 0, 400), history("bob", 0, 400))...)
	f.awaitFollowers("ann", 399)
	f.awaitFollowers("bob", 399)
	b.broken.Clear()
	f.replayAll(f.errorQueue)
	b.accounts.await(t, 4)

	second := b.open()
	first.stop()
	b.accounts.await(t, b.count()+4)
	names := f.partition(3)
	b.open()
	b.open()
	second.stop()
	f.send(slices.Concat(history("ann", 400, 410), history("bob", 400, 410))...)
	testbroker.Eventually(t, "the new partitions are in use", func() bool { return f.Inspect(names[0]).Consumers == 1 })
	require.Less(t, b.count(), 800)
	hurry.Store(true)
	b.accounts.await(t, 820)
	f.awaitHeld()
}

func TestOnePartitionIsAStandbyForAQueueWithoutKeys(t *testing.T) {
	f := on(t, spillways)
	f.partition(1)
	f.settings.Prefetch = 10
	handled := make(chan string, 100)
	handle := func(msg *message.Message) error { handled <- msg.UUID; <-time.After(2 * ms); return nil }
	active := f.start(handle)
	f.send(numbered(100)...)
	for i := range 100 {
		require.Equal(t, fmt.Sprint(i), testbroker.Receive(t, handled))
		if i == 10 {
			f.start(handle)
			active.stop()
		}
	}
}

func TestPartitionsAreRefusedWhereTheyWouldStrandMessages(t *testing.T) {
	f := on(t, spillways)
	f.partition(2)
	f.settings.Topology.Declare = false
	definitions, err := preset.Definitions(f.config, f.settings, []string{f.queue})
	require.NoError(t, err)
	for _, suffix := range []string{".keys", ".replicas", ".part.0-of-2", ".part.1-of-2"} {
		assert.Contains(t, string(definitions), `"`+f.queue+suffix+`"`)
	}
	_, err = preset.Definitions(f.config, f.settings, []string{strings.Repeat("q", 213)})
	require.ErrorContains(t, err, "longer than 212 bytes")

	f.settings.Topology.Declare, f.config.Queue.Exclusive = true, true
	require.ErrorContains(t, f.initialize(), "exclusive")
	f.config.Queue.Exclusive = false
	f.DeclareQueue(f.queue, table{"x-queue-type": "stream"})
	require.ErrorContains(t, f.initialize(), "stream")
}
