package acceptance

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// inserts is a table that takes all of a batch or none.
type inserts struct {
	ledger
	refuse func(*message.Message) error

	mu    sync.Mutex
	sizes []int
}

func (i *inserts) insert(_ context.Context, msgs []*message.Message) error {
	i.mu.Lock()
	i.sizes = append(i.sizes, len(msgs))
	i.mu.Unlock()
	for _, msg := range msgs {
		if err := i.refuse(msg); err != nil {
			return err
		}
	}
	for _, msg := range msgs {
		i.add(msg.UUID)
	}
	return nil
}

func (i *inserts) calls() []int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.sizes)
}

func TestBatchesFillAtConcurrencyOneInEitherAckMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []preset.AckMode{preset.AckAuto, preset.AckManual} {
		f := newFixture(t, spillways, testbroker.Shared(t))
		f.settings.Prefetch, f.settings.AcknowledgeMode = 250, mode
		f.fill(500)
		rows := &inserts{refuse: succeed}
		s := f.start(middleware.Batch{Size: 100, Wait: time.Hour}.Handler(rows.insert))
		f.await(recoverer.Handled, 500)
		f.finish(s)
		f.assertDepths(0, 0, 0)
		assert.Equal(t, []int{100, 100, 100, 100, 100}, rows.calls())
	}
}

func TestOfABatchOnlyTheCulpritIsChargedAndParked(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		f.settings.Prefetch, f.config.Marshaler = 250, fussyMarshaler{}
		require.NoError(t, f.initialize())
		f.send(slices.Insert(numbered(1000), 50, order("garbled"))...)
		rows := &inserts{refuse: func(msg *message.Message) error {
			if msg.UUID == "437" {
				return errDown
			}
			return nil
		}}
		s := f.start(middleware.Batch{Size: 100, Wait: 50 * ms}.Handler(rows.insert))
		for _, event := range f.await(recoverer.Handled, 999) {
			require.Equal(t, 1, event.Attempts)
		}
		parked := f.Take(f.errorQueue, 1)[0]
		assert.Equal(t, []any{"437", int64(3)}, []any{string(parked.Body), parked.Headers["spillway-attempts"]})
		f.finish(s)
		f.assertDepths(0, 0, 1)
		for id, times := range rows.handled {
			require.Equal(t, 1, times, id)
		}
	})
}

func TestADrainFlushesTheOpenBatch(t *testing.T) {
	f := on(t, spillways)
	f.settings.Prefetch, f.settings.DrainTimeout = 250, time.Hour
	rows := &inserts{refuse: func(msg *message.Message) error { return msg.Context().Err() }}
	s := f.start(middleware.Batch{Size: 100, Wait: time.Hour}.Handler(rows.insert))
	f.send(numbered(30)...)
	testbroker.Eventually(t, "the last has joined", func() bool { return len(f.callsOf("29")) == 1 })
	s.stop()
	f.assertDepths(0, 0, 0)
	assert.Equal(t, 30, rows.count())
}

func TestABatchInAnOutageIsNeitherHalvedNorCharged(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		f.probeQuickly()
		f.settings.Prefetch = 100
		f.fill(300)
		database := unavailable()
		rows := &inserts{refuse: database.call}
		s := f.start(middleware.Batch{Size: 50, Wait: 20 * ms}.Handler(rows.insert))
		database.awaitRefusals(t, 20)
		assert.Equal(t, []int{1, 1, 1}, rows.calls()[17:20], "the probes")
		database.up.Store(true)
		for _, event := range f.await(recoverer.Handled, 300) {
			require.Equal(t, 1, event.Attempts)
		}
		f.finish(s)
		f.assertDepths(0, 0, 0)
	})
}

func TestABatchIsNotHalvedForAnErrorThatTheClassifierCallsAnOutage(t *testing.T) {
	for name, inside := range map[string][]message.HandlerMiddleware{
		"alone":                 nil,
		"under a retry as well": {middleware.Retry{MaxAttempts: 1}.Middleware},
	} {
		t.Run(name, func(t *testing.T) {
			f := on(t, spillways)
			f.settings.Prefetch, f.settings.Outage.ProbeInterval, f.settings.Outage.MaxProbeInterval = 50, time.Hour, time.Hour
			f.options, f.inside = append(f.options, preset.WithOutageClassifier(middleware.Is(errDown))), inside
			f.fill(50)
			rows := &inserts{refuse: fail}
			s := f.start(middleware.Batch{Size: 50, Wait: time.Hour}.Handler(rows.insert))
			f.await(recoverer.Paused, 1)
			assert.Equal(t, []int{50}, rows.calls())
			s.stop()
			f.assertDepths(50, 0, 0)
		})
	}
}

func TestBatchesKeepTheOrderOfKeys(t *testing.T) {
	f := on(t, spillways)
	f.orderByCustomer(2, 100)
	require.NoError(t, f.initialize())
	f.send(charges(500, 40)...)
	books := newAccounts(t)
	book := books.check(func(msg *message.Message) error {
		if msg.Metadata.Get("n") == "3" && middleware.AttemptFromCtx(msg.Context()) == 1 {
			return errDown
		}
		return nil
	})
	f.start(middleware.Batch{Size: 20, Wait: 5 * ms}.Handler(func(_ context.Context, msgs []*message.Message) error {
		failures, customers := middleware.BatchErrors{}, map[string]bool{}
		for _, msg := range msgs {
			customers[msg.Metadata.Get("customer")] = true
			failures[msg] = book(msg)
		}
		assert.Len(t, customers, len(msgs), "a batch holds one message of a key")
		return failures
	}))
	books.await(t, 500)
}

func TestASuspectIsABatchOfItsOwn(t *testing.T) {
	f := on(t, spillways)
	f.settings.CrashLimit, f.settings.Prefetch = 2, 20
	f.Name("work.suspects")
	f.fill(10)
	rows := &inserts{refuse: func(msg *message.Message) error {
		if len(f.callsOf(msg.UUID)) == 1 {
			return middleware.Requeue(errDown)
		}
		return nil
	}}
	f.start(middleware.Batch{Size: 10, Wait: time.Hour}.Handler(rows.insert))
	f.await(recoverer.Handled, 10)
	assert.Equal(t, append([]int{10}, slices.Repeat([]int{1}, 10)...), rows.calls())
}

func TestABatchThatCannotFillDoesNotWaitAndIsLogged(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Prefetch = 5
		rows := &inserts{refuse: succeed}
		f.start(middleware.Batch{Size: 100, Wait: time.Hour}.Handler(rows.insert))
		f.send(numbered(10)...)
		f.await(recoverer.Handled, 10)
		assert.Len(t, f.logged("Batches are smaller than their size"), 1)
	})
}

func TestABatchThatAcksFirstShrinksToTheConcurrency(t *testing.T) {
	f := on(t, spillways)
	f.settings.AcknowledgeMode, f.settings.Concurrency, f.settings.Prefetch = preset.AckNone, 2, 100
	f.fill(10)
	rows := &inserts{refuse: succeed}
	f.start(middleware.Batch{Size: 5, Wait: time.Hour}.Handler(rows.insert))
	f.await(recoverer.Handled, 10)
	assert.Equal(t, []int{2, 2, 2, 2, 2}, rows.calls())
	assert.Len(t, f.logged("Batches are smaller than their size"), 1)
}

func TestABatchRunsAlthoughMiddlewareHoldsUpItsNextMessage(t *testing.T) {
	f := on(t, spillways)
	f.settings.Prefetch = 100
	pool := make(chan struct{}, 3)
	f.inside = append(f.inside, func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			pool <- struct{}{}
			defer func() { <-pool }()
			return h(msg)
		}
	})
	f.fill(4)
	rows := &inserts{refuse: succeed}
	f.start(middleware.Batch{Size: 10, Wait: time.Second}.Handler(rows.insert))
	f.await(recoverer.Handled, 4)
	if rows.calls()[0] == cap(pool) { // On a slow machine the wait may have ended sooner.
		assert.Len(t, f.logged("A batch is held up"), 1)
	}
}

func TestABatchThatHasTimedOutIsNotHalvedOnAfterItsConnectionIsLost(t *testing.T) {
	const size = 64
	f := on(t, spillways)
	proxy := f.throughProxy()
	f.settings.Prefetch, f.settings.Retry.AttemptTimeout = size, 500*ms
	require.NoError(t, f.initialize())
	f.send(numbered(size)...)
	var calls, members atomic.Int32
	f.start(middleware.Batch{Size: size, Wait: time.Minute}.Handler(func(ctx context.Context, msgs []*message.Message) error {
		members.CompareAndSwap(0, int32(len(msgs))) // The first member's deadline can end the wait for the others.
		calls.Add(1)
		<-ctx.Done()
		return ctx.Err()
	}))
	testbroker.Eventually(t, "the halving has begun", func() bool { return calls.Load() >= 2 })

	proxy.Down()

	f.await(recoverer.Interrupted, int(members.Load()))
	assert.Less(t, int(calls.Load()), size/2)
}
