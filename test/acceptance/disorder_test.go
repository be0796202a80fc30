package acceptance

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

// runUntil starts a service that handles a customer's messages before number end, and is then stuck in an outage with a full prefetch.
func (f *fixture) runUntil(books *accounts, end, total int) *service {
	s := f.start(books.check(func(*message.Message) error {
		if books.count() >= end {
			return middleware.Unavailable(errDown)
		}
		return nil
	}))
	f.await(recoverer.Paused, 1)
	f.AwaitDepth(f.queue, max(total-end-f.settings.Prefetch, 0))
	return s
}

func newOrderedQuorumQueue(t *testing.T, prefetch, total int) (*fixture, *accounts) {
	f := on(t, spillways)
	f.config.Queue.Arguments = table{"x-queue-type": "quorum"}
	f.orderByCustomer(1, prefetch)
	require.NoError(t, f.initialize())
	f.send(history("ann", 0, total)...)
	return f, newAccounts(t)
}

//ci:every-broker
func TestALowerPrefetchKeepsAQuorumQueueInOrder(t *testing.T) {
	f, books := newOrderedQuorumQueue(t, 100, 300)
	f.runUntil(books, 0, 300).stop()
	f.assertDepths(300, 0, 0)
	f.settings.Prefetch = 10
	f.runUntil(books, 8, 300).stop()
	f.assertDepths(292, 0, 0)
	f.start(books.check(succeed))
	books.await(t, 300)
	assert.Empty(t, f.logged("out of order"))
}

//ci:every-broker
func TestALookAtAnOrderedQuorumQueueKeepsItInOrder(t *testing.T) {
	f, books := newOrderedQuorumQueue(t, 20, 60)
	f.AwaitDepth(f.queue, 60)
	_, err := f.openQueue(f.queue).Stats(t.Context(), errorqueue.Selection{})
	require.NoError(t, err)
	f.runUntil(books, 5, 60).stop()
	f.assertDepths(55, 0, 0)
	f.start(books.check(succeed))
	books.await(t, 60)
}

func TestTheLogTellsWhenACrashHasReorderedAQuorumQueue(t *testing.T) {
	f, books := newOrderedQuorumQueue(t, 30, 30)
	f.runUntil(books, 0, 30).stop()
	f.assertDepths(30, 0, 0)
	f.settings.Prefetch = 10
	proxy := f.throughProxy()
	crashed := f.runUntil(books, 0, 30)
	proxy.Down()
	crashed.stop()
	f.assertDepths(30, 0, 0)

	f.config.Connection.AmqpURI = f.URL
	f.start(succeed)
	f.await(recoverer.Handled, 30)
	assert.Len(t, f.logged("come back behind later ones"), 1)
}

//ci:every-broker
func TestASecondExclusiveConsumerOfAnOrderedQuorumQueueStandsBy(t *testing.T) {
	f := on(t, spillways)
	f.config.Queue.Arguments, f.config.Consume.Exclusive = table{"x-queue-type": "quorum"}, true
	b := newBranches(f)
	active, standby := b.open(), b.open()
	b.trade()
	b.settle()
	f.awaitConsumers(f.queue, 1)
	assert.Len(t, f.logged("Standing by"), 1)
	require.NoError(t, standby.rabbit.Health())
	b.trade()
	active.stop()
	b.trade()
	b.settle()
}

func TestTheLogTellsOfSeveralReplicasOnAnOrderedQueue(t *testing.T) {
	f := on(t, spillways)
	f.orderByCustomer(2, 10)
	f.start(succeed)
	f.start(succeed)
	testbroker.Eventually(t, "the log names partitions", func() bool { return len(f.logged("it has 2; set partitions")) > 0 })
}

func TestTheLogNamesTheNearestKeyThatMessagesHave(t *testing.T) {
	f := on(t, spillways)
	f.settings.OrderBy = "Customer"
	f.start(succeed)
	f.send(append(numbered(3), history("ann", 0, 3)...)...)
	f.await(recoverer.Handled, 6)
	lines := f.logged("lack the key")
	require.Len(t, lines, 2)
	assert.Contains(t, lines[1], `no value for "Customer"; the nearest name that it has is "customer"`)
}
