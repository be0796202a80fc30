package consumer

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ledger applies frames as AMQP defines them, and fails the test on one that goes beyond the verdicts given.
type ledger struct {
	t *testing.T

	mu      sync.Mutex
	held    map[uint64]bool
	decided map[uint64]verdict
	frames  int
}

func newLedger(t *testing.T) *ledger {
	return &ledger{t: t, held: map[uint64]bool{}, decided: map[uint64]verdict{}}
}

func (l *ledger) Ack(tag uint64, multiple bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.frames++
	assert.True(l.t, l.held[tag], "an unknown tag closes the channel")
	for held := range l.held {
		if held == tag || multiple && held < tag {
			l.release(held, ack)
		}
	}
	return nil
}

func (l *ledger) Reject(tag uint64, _ bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.release(tag, reject)
	return nil
}

func (l *ledger) Nack(uint64, bool, bool) error { panic("not used") }

func (l *ledger) release(tag uint64, as verdict) {
	given, ok := l.decided[tag]
	assert.True(l.t, ok && given == as && l.held[tag], "tag %d is settled against its verdict", tag)
	delete(l.held, tag)
}

func (l *ledger) deliver(a *acks, tag uint64) {
	l.mu.Lock()
	l.held[tag] = true
	l.mu.Unlock()
	a.track(tag)
}

func (l *ledger) decide(a *acks, tag uint64, v verdict) {
	l.mu.Lock()
	l.decided[tag] = v
	l.mu.Unlock()
	if v == ack {
		a.ack(tag)
	} else {
		a.reject(tag, true)
	}
}

func (l *ledger) holds() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.held)
}

func TestCoalescingCoversOnlyAckedMessagesAndHoldsNoneBack(t *testing.T) {
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			prefetch := 1 + random.IntN(300)
			wire := newLedger(t)
			a := newAcks(wire, prefetch)
			var open []uint64
			for next, step := uint64(1), 0; step < 500; step++ {
				switch roll := random.IntN(100); {
				case roll < 50 && wire.holds() < prefetch:
					wire.deliver(a, next)
					open, next = append(open, next), next+1
				case roll < 97 && len(open) > 0:
					// Mostly the oldest, as at low concurrency, where coalescing is busiest.
					i := random.IntN(len(open)) * random.IntN(2) * random.IntN(2)
					tag := open[i]
					open = slices.Delete(open, i, i+1)
					if random.IntN(10) == 0 {
						wire.decide(a, tag, reject)
					} else {
						wire.decide(a, tag, ack)
					}
				default:
					time.Sleep(maxAckDelay + maxGapDelay) // the bubble's clock
					synctest.Wait()
					require.Len(t, open, wire.holds(), "seed %d: an ack has waited longer than it may", seed)
				}
			}
			a.flush()
		})
	}
}

func TestASmallPrefetchIsAckedAtOnceAndALargeOneInRuns(t *testing.T) {
	for prefetch, frames := range map[int]int{1: 128, 7: 128, 16: 32, 1000: 4} {
		synctest.Test(t, func(t *testing.T) {
			wire := newLedger(t)
			a := newAcks(wire, prefetch)
			for tag := uint64(1); tag <= 128; tag++ {
				wire.deliver(a, tag)
				wire.decide(a, tag, ack)
				synctest.Wait()
			}
			assert.Equal(t, frames, wire.frames, "prefetch %d", prefetch)
			assert.Empty(t, wire.held)
		})
	}
}

func TestAcksBehindAnUnsettledMessageWaitBrieflyForIt(t *testing.T) {
	for name, c := range map[string]struct {
		prefetch int
		gap      time.Duration
		frames   int
	}{
		"a confirm is shared":            {prefetch: 250, gap: maxGapDelay / 2, frames: 1},
		"a slow message is not awaited":  {prefetch: 250, gap: 2 * maxGapDelay, frames: 21},
		"half of the prefetch goes free": {prefetch: 21, gap: maxGapDelay / 2, frames: 11},
	} {
		synctest.Test(t, func(t *testing.T) {
			wire := newLedger(t)
			a := newAcks(wire, c.prefetch)
			wire.deliver(a, 1)
			for tag := uint64(2); tag <= 21; tag++ {
				wire.deliver(a, tag)
				wire.decide(a, tag, ack)
			}
			time.Sleep(c.gap)
			wire.decide(a, 1, ack)
			time.Sleep(maxAckDelay)
			synctest.Wait()
			assert.Equal(t, c.frames, wire.frames, name)
			assert.Empty(t, wire.held, name)
		})
	}
}
