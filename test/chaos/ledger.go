package main

import (
	"bytes"
	"context"
	"sync"
	"time"
)

// ledger records what happens to each message, as seen from outside the library. It is safe for concurrent use.
type ledger struct {
	workload workload
	// changed signals a new call of the handler, to one waiter.
	changed chan struct{}

	mu      sync.Mutex
	entries []entry
	// reached counts the messages that a handler has been called with, and calledAt is when it last was.
	reached  int
	calledAt time.Time
}

type entry struct {
	confirmed, damaged     bool
	calls, handled, parked int
}

// newLedger returns a ledger for the messages numbered from 0 to size-1.
func newLedger(w workload, size int) *ledger {
	return &ledger{workload: w, changed: make(chan struct{}, 1), entries: make([]entry, size)}
}

func (l *ledger) knows(number int) bool { return number >= 0 && number < len(l.entries) }

func (l *ledger) recordConfirm(number int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries[number].confirmed = true
}

func (l *ledger) recordCall(c call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := &l.entries[c.Number]
	if e.calls++; e.calls == 1 {
		l.reached++
	}
	if c.Succeeded {
		e.handled++
	}
	l.calledAt = time.Now()
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

func (l *ledger) recordParked(number int, body []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := &l.entries[number]
	e.parked++
	e.damaged = e.damaged || !bytes.Equal(body, l.workload.body(number))
}

func (l *ledger) progress() (reached int, calledAt time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reached, l.calledAt
}

// awaitReached returns when a handler has been called with so many different messages.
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

// audit draws the balance for a policy that allows so many attempts, after so many faults.
func (l *ledger) audit(attempts, faults int) balance {
	l.mu.Lock()
	defer l.mu.Unlock()
	var b balance
	for number, e := range l.entries {
		if !e.confirmed {
			continue
		}
		b.confirmed++
		b.duplicates += max(e.handled+e.parked-1, 0)
		b.mostCalls = max(b.mostCalls, e.calls)
		switch {
		case e.handled > 0:
			b.handled++
		case e.parked > 0:
			b.parked++
		default:
			b.lost = append(b.lost, number)
		}

		switch k := l.workload.kindOf(number); {
		case e.parked == 0:
		case k.canSucceed():
			b.wronglyParked = append(b.wronglyParked, number)
		case k != malformed && e.calls < attempts:
			b.parkedEarly = append(b.parkedEarly, number)
		}
		if e.damaged {
			b.damaged = append(b.damaged, number)
		}
		// Each fault may make a message start over.
		if e.calls > attempts*(faults+1) {
			b.spinning = append(b.spinning, number)
		}
	}
	return b
}
