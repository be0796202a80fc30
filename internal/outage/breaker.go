// Package outage pauses a handler while its dependency is down, and lets one message at a time find out whether it is back.
package outage

import (
	"cmp"
	"container/list"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/flow"
)

const (
	defaultProbeInterval    = time.Second
	defaultMaxProbeInterval = 30 * time.Second
	probeJitter             = 0.2

	// After a pause, firstWindow calls may run at once. Each success allows one more, and at fullWindow the limit is lifted.
	firstWindow = 2
	fullWindow  = 256
)

// Config describes a Breaker. Its zero value pauses only for calls that end as Unavailable.
type Config struct {
	// After is how many different messages in a row must fail for a pause, or 0.
	After                           int
	ProbeInterval, MaxProbeInterval time.Duration
	Clock                           flow.Clock
	// OnChange is told when a pause begins and when it ends, in that order. It may call the Breaker.
	OnChange func(Change)
}

// Breaker stands before one handler. Each call takes a Ticket with Enter, and hands it back with Leave.
// It is safe for concurrent use.
type Breaker struct {
	after     int
	intervals backoff.Exponential
	clock     flow.Clock
	onChange  func(Change)

	// limited is set during a pause and the ramp-up after it. Without it, a call that succeeds takes no lock.
	limited atomic.Bool
	// generation changes when a pause begins or ends, which makes the results of running calls stale.
	generation atomic.Uint64
	// failedInARow and lastSuccess, in Unix nanoseconds, are kept only if after is set.
	failedInARow, lastSuccess atomic.Int64

	mu sync.Mutex
	// down is a pause that a probe can end, and manual one that only Resume can.
	down, manual bool
	failedProbes int
	nextProbe    time.Time
	parkProbe    bool
	// running counts the calls that this generation has let in under a limit, and window is the ramp-up's limit.
	running, window int
	waiters         list.List // of chan struct{}
	demandChanged   chan struct{}
	changes         []Change
	announcing      bool
}

// New returns a Breaker that lets all calls through.
func New(config Config) *Breaker {
	first := cmp.Or(config.ProbeInterval, defaultProbeInterval)
	return &Breaker{
		after: config.After,
		intervals: backoff.Exponential{
			Initial: first, Multiplier: 2, Jitter: probeJitter,
			Max: cmp.Or(config.MaxProbeInterval, max(defaultMaxProbeInterval, first)),
		},
		clock:         cmp.Or[flow.Clock](config.Clock, flow.SystemClock{}),
		onChange:      config.OnChange,
		demandChanged: make(chan struct{}),
	}
}

// Ticket lets one call run.
type Ticket struct {
	generation     uint64
	limited, probe bool
}

// Limited reports whether the ticket was given in a pause or the ramp-up, when other calls may wait for it to come back.
func (t Ticket) Limited() bool { return t.limited }

// TryEnter returns a ticket unless the handler is paused or ramping up.
func (b *Breaker) TryEnter() (Ticket, bool) {
	// Read first, so that a pause that begins in between makes the ticket stale.
	ticket := Ticket{generation: b.generation.Load()}
	return ticket, !b.limited.Load()
}

// Enter waits in line for a ticket, at the front if first is set. It reports false if ctx ends or stop is closed before that.
func (b *Breaker) Enter(ctx context.Context, stop <-chan struct{}, first bool) (Ticket, bool) {
	wake := make(chan struct{}, 1)
	b.mu.Lock()
	defer b.mu.Unlock()
	waiter := b.waiters.PushBack(wake)
	if first {
		b.waiters.MoveToFront(waiter)
	}
	defer func() {
		b.waiters.Remove(waiter)
		b.wakeFirst()
	}()

	for ctx.Err() == nil && !flow.Closed(stop) {
		var probeDue <-chan time.Time
		if b.waiters.Front() == waiter {
			ticket, wait, ok := b.admit()
			if ok {
				return ticket, true
			}
			if wait > 0 {
				probeDue = b.clock.After(wait)
			}
		}
		b.mu.Unlock()
		select {
		case <-wake:
		case <-probeDue:
		case <-ctx.Done():
		case <-stop:
		}
		b.mu.Lock()
	}
	return Ticket{}, false
}

// admit returns a ticket, or else the time until the next probe if that is all there is to wait for.
func (b *Breaker) admit() (_ Ticket, wait time.Duration, ok bool) {
	ticket := Ticket{generation: b.generation.Load(), limited: b.limited.Load(), probe: b.down}
	switch {
	case !ticket.limited:
		return ticket, 0, true
	case b.manual, b.down && b.running > 0, !b.down && b.running >= b.window:
		return Ticket{}, 0, false
	case b.down:
		if wait = b.nextProbe.Sub(b.clock.Now()); wait > 0 {
			return Ticket{}, wait, false
		}
	}
	b.running++
	return ticket, 0, true
}

// Stale reports whether a pause has begun or ended since the ticket was given.
func (b *Breaker) Stale(ticket Ticket) bool { return ticket.generation != b.generation.Load() }

func (b *Breaker) wakeFirst() {
	if first := b.waiters.Front(); first != nil {
		select {
		case first.Value.(chan struct{}) <- struct{}{}:
		default:
		}
	}
}
