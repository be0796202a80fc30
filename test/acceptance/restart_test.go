package acceptance

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/recoverer"
)

// restart stops a service by Close on even rounds, and by its context on odd ones.
func restart(s *service, round int) {
	if round%2 == 0 {
		s.stop()
	} else {
		s.stopByContext()
	}
}

// ledger counts each message's successes.
type ledger struct {
	mu      sync.Mutex
	handled map[string]int
}

func (l *ledger) add(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.handled == nil {
		l.handled = map[string]int{}
	}
	l.handled[id]++
}

func (l *ledger) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.handled)
}

func (l *ledger) await(t *testing.T, n int) {
	t.Helper()
	testbroker.Eventually(t, strconv.Itoa(n)+" different messages are handled", func() bool { return l.count() >= n })
}

// work takes a while, and gives up when its context ends, with an error that does not say so.
func (l *ledger) work(d time.Duration) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		select {
		case <-time.After(d):
			l.add(msg.UUID)
			return nil
		case <-msg.Context().Done():
			return errDown
		}
	}
}

func TestARestartAtALargePrefetchLosesAndParksNothing(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		f.config.Queue.Arguments = table{"x-queue-type": "quorum"}
		f.config.Consume.Qos.PrefetchCount, f.config.Consume.NoRequeueOnNack = 100, true
		require.NoError(t, f.initialize())
		f.send(numbered(200)...)

		var done ledger
		s := f.start(done.work(time.Millisecond))
		done.await(t, 1)
		s.stop()
		s = f.start(done.work(0))
		done.await(t, 200)
		s.stop()
		assert.Zero(t, f.Depth(f.errorQueue)+f.Depth(f.deadQueue))
	})
}

func TestTwentyRestartsUnderLoadLoseAndParkNothing(t *testing.T) {
	onEachQueueType(t, drivers, func(t *testing.T, f *fixture) {
		const total = 200
		f.settings.Retry.MaxAttempts, f.settings.Prefetch = 1, 4
		// Watermill's subscriber nacks as it stops, which moves a message to the back of the prefetched ones. A
		// run that handles fewer than those can pass it over each time, until it reaches the delivery limit.
		perRun := f.settings.Prefetch + 1
		if f.driver.own {
			f.settings.Concurrency, perRun = 2, 2
		}
		require.NoError(t, f.initialize())
		f.send(numbered(total)...)

		var done ledger
		for round := range 20 {
			before := done.count()
			s := f.start(done.work(20 * time.Millisecond))
			done.await(t, min(before+perRun, total))
			restart(s, round)
		}
		s := f.start(done.work(0))
		done.await(t, total)
		s.stop()
		assert.Zero(t, f.Depth(f.errorQueue)+f.Depth(f.deadQueue))
		if f.driver.own {
			f.assertDepths(0, 0, 0)
			for id := range done.handled {
				assert.Len(t, f.callsOf(id), 1, "Spillway's subscriber repeats no work")
			}
		}
	})
}

func TestABurstOfAcksAtShutdownIsNotForgotten(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		const burst = 1000
		f.settings.Concurrency = burst
		var entered sync.WaitGroup
		entered.Add(burst)
		release := make(chan struct{})
		s := f.start(func(*message.Message) error {
			entered.Done()
			<-release
			return nil
		})
		f.send(numbered(burst)...)
		entered.Wait()
		close(release)
		s.stop()

		// Whatever came back would be ahead of this.
		f.settings.Concurrency = 1
		f.await(recoverer.Handled, burst)
		f.start(succeed)
		f.send(order("last"))
		assert.Equal(t, "last", f.await(recoverer.Handled, 1)[0].Message.UUID)
	})
}

func TestAShutdownInMidBackoffIsPromptAndCostsNoAttempt(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Retry.MaxAttempts, f.settings.Retry.InitialInterval, f.settings.Retry.MaxInterval = 2, time.Hour, time.Hour
		f.settings.DrainTimeout = time.Hour
		require.NoError(t, f.initialize())
		f.send(order("one"))
		for round := range 4 {
			s := f.start(fail)
			assert.Equal(t, 1, f.await(recoverer.Retried, 1)[0].Attempts)
			restart(s, round)
			f.assertDepths(1, 0, 0)
		}
	})
}

func TestCloseEndsABackoffAfterAnOuterTimeoutHasPassed(t *testing.T) {
	onEachSubscriber(t, func(_ *testing.T, f *fixture) {
		f.settings.Retry.InitialInterval, f.settings.Retry.MaxInterval = time.Hour, time.Hour
		f.outside = append(f.outside, stock.Timeout(100*time.Millisecond))
		s := f.start(func(msg *message.Message) error { <-msg.Context().Done(); return errDown })
		f.send(order("one"))
		f.await(recoverer.Retried, 1)
		s.stop()
		f.assertDepths(1, 0, 0)
	})
}

func TestDrainTimeoutsNeverUseUpAQuorumQueuesDeliveryLimit(t *testing.T) {
	f := on(t, spillways)
	f.config.Queue.Arguments = table{"x-queue-type": "quorum", "x-delivery-limit": int32(4)}
	f.settings.DrainTimeout = 0
	require.NoError(t, f.initialize())
	f.send(order("slow"))
	for round := range 8 {
		entered := make(chan struct{})
		s := f.start(func(msg *message.Message) error {
			close(entered)
			<-msg.Context().Done()
			return errDown
		})
		testbroker.Receive(t, entered)
		restart(s, round)
		f.assertDepths(1, 0, 0)
	}
}

func TestRestartsNeverUseUpAQuorumQueuesDeliveryLimit(t *testing.T) {
	f := on(t, spillways)
	f.config.Queue.Arguments = table{"x-queue-type": "quorum", "x-delivery-limit": int32(4)}
	f.DeclareQueue(f.queue, f.config.Queue.Arguments)
	f.settings.Prefetch, f.settings.Retry.InitialInterval, f.settings.Retry.MaxInterval = 10, time.Hour, time.Hour
	f.send(numbered(10)...)
	for round := range 8 {
		s := f.start(fail)
		f.await(recoverer.Retried, 1)
		restart(s, round)
		f.assertDepths(10, 0, 0)
	}
}
