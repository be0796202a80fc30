package main

import (
	"bytes"
	"cmp"
	"context"
	"hash/crc32"
	"sync"
	"time"
)

// promise is what a service's configuration lets the ledger expect.
type promise struct {
	// attempts is how many calls a message gets before it is parked.
	attempts       int
	inbox, ordered bool
	// processes is how many consumers there are, and concurrency how many calls each can make at once.
	processes, concurrency int
}

// ledger records what happens to each message, as seen from outside the library. It is safe for concurrent use.
type ledger struct {
	workload workload
	promise  promise
	// changed signals a new call of the handler, to one waiter.
	changed chan struct{}

	mu      sync.Mutex
	entries []entry
	// reached counts the messages that a handler has had, and calledAt is when one was last called.
	reached  int
	calledAt time.Time
	// busyUntil is when the latest call with a key ended in a process.
	busyUntil map[keyInProcess]int64
	// refused counts the calls during outages, and mayRefuse how many of them a pause and its probes explain.
	refused, mayRefuse int
}

type keyInProcess struct{ key, process int }

type entry struct {
	confirmed bool
	// calls leaves out those that an outage refused, which must cost no attempt.
	calls, successes, hangs int
	// firstBegan is the start of the first call, and finished the end of the first that succeeded or was the last attempt.
	firstBegan, finished int64
	overlapped           bool

	parked, effects, outputs int
	damaged                  bool
	// outputID is a checksum of the first output's UUID, and otherOutputID is set if another had a different one.
	outputID      uint32
	otherOutputID bool
}

// newLedger returns a ledger for the messages numbered from 0 to size-1.
func newLedger(w workload, p promise, size int) *ledger {
	return &ledger{
		workload: w, promise: p,
		changed: make(chan struct{}, 1), entries: make([]entry, size), busyUntil: map[keyInProcess]int64{},
	}
}

func (l *ledger) knows(number int) bool { return number >= 0 && number < len(l.entries) }

func (l *ledger) update(number int, change func(*entry)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.entries[number])
}

func (l *ledger) recordConfirm(number int) { l.update(number, func(e *entry) { e.confirmed = true }) }

func (l *ledger) recordCall(c call) {
	l.update(c.Number, func(e *entry) {
		l.calledAt = time.Now()
		l.placeInOrder(c, e)
		if c.Ending == refused {
			l.refused++
			return
		}
		if e.calls++; e.calls == 1 {
			l.reached++
		}
		switch c.Ending {
		case succeeded:
			e.successes++
		case hung:
			e.hangs++
		}
	})
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// placeInOrder goes by the calls' own times, since the reports of different processes arrive in any order.
func (l *ledger) placeInOrder(c call, e *entry) {
	e.firstBegan = earliest(e.firstBegan, c.Began)
	lastAttempt := c.Attempt >= l.promise.attempts || l.workload.kindOf(c.Number) == malformed
	if c.Ending == succeeded || c.Ending == failed && lastAttempt {
		e.finished = earliest(e.finished, c.Ended)
	}
	// A call that has outlasted the consumer timeout gives up its key on purpose: it may never return.
	if c.Ending != hung {
		line := keyInProcess{l.workload.keyOf(c.Number), c.Process}
		e.overlapped = e.overlapped || c.Began < l.busyUntil[line]
		l.busyUntil[line] = max(l.busyUntil[line], c.Ended)
	}
}

func earliest(known, other int64) int64 { return min(cmp.Or(known, other), other) }

// recordOutage allows each process the calls that were under way at its start and after one restart, and its probes.
func (l *ledger) recordOutage(lasted time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Jitter can shorten the wait for a probe, but not to a half.
	probes := 1 + int(lasted/(probeInterval/2))
	l.mayRefuse += l.promise.processes * (2*l.promise.concurrency + probes)
}

func (l *ledger) recordParked(number int, body []byte) {
	l.update(number, func(e *entry) {
		e.parked++
		e.damaged = e.damaged || !bytes.Equal(body, l.workload.body(number))
	})
}

func (l *ledger) recordOutput(number int, uuid string, body []byte) {
	id := crc32.ChecksumIEEE([]byte(uuid))
	l.update(number, func(e *entry) {
		if e.outputs++; e.outputs == 1 {
			e.outputID = id
		}
		e.otherOutputID = e.otherOutputID || id != e.outputID
		e.damaged = e.damaged || !bytes.Equal(body, l.workload.body(number))
	})
}

// recordEffects sets how many rows the handler has committed for a message.
func (l *ledger) recordEffects(number, rows int) {
	l.update(number, func(e *entry) { e.effects = rows })
}

func (l *ledger) progress() (reached int, calledAt time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reached, l.calledAt
}

// awaitReached returns when a handler has had so many different messages.
func (l *ledger) awaitReached(ctx context.Context, messages int) error {
	for {
		if reached, _ := l.progress(); reached >= messages {
			return nil
		}
		select {
		case <-l.changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
