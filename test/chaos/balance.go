package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// breach is a way to break the promise for a message.
type breach string

const (
	lost          breach = "neither handled nor parked"
	wronglyParked breach = "parked although they could succeed"
	parkedEarly   breach = "parked with attempts to go"
	damaged       breach = "parked, or answered, with another body"
	spinning      breach = "handled more often than the faults explain"
	noOutput      breach = "handled and acked without their output"
	strayOutput   breach = "with an output, although never handled"
	twoOutputs    breach = "with outputs of different UUIDs, in spite of the inbox"
	noEffect      breach = "handled without a committed effect"
	effectTwice   breach = "with their effect twice"
	strayEffect   breach = "with an effect that should have been rolled back"
	outOfOrder    breach = "begun before an earlier one of their key was finished"
	overlapping   breach = "running beside another of their key"
)

// breaches holds the numbers of the messages for which the promise was broken.
type breaches map[breach][]int

// err has a line for each kind of breach.
func (b breaches) err() (err error) {
	const examples = 5
	for _, what := range slices.Sorted(maps.Keys(b)) {
		numbers := b[what]
		err = errors.Join(err, fmt.Errorf("%d message(s) %s, such as %v", len(numbers), what, numbers[:min(len(numbers), examples)]))
	}
	return err
}

// balance is what a ledger says of the confirmed messages.
type balance struct {
	confirmed, handled, parked int
	// duplicates counts the times that a message was handled or parked once more, which at-least-once delivery allows.
	duplicates int
	mostCalls  int
	// timedOut counts the messages that hung, and were delivered again.
	timedOut           int
	refused, mayRefuse int
	breaches           breaches
}

// audit draws the balance after so many faults.
func (l *ledger) audit(faults int) balance {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := balance{refused: l.refused, mayRefuse: l.mayRefuse, breaches: breaches{}}
	var latestOfKey [keys]*entry
	for number := range l.entries {
		e := &l.entries[number]
		if !e.confirmed {
			continue
		}
		b.count(e)
		key := l.workload.keyOf(number)
		for _, found := range l.promise.judge(l.workload.kindOf(number), e, latestOfKey[key], faults) {
			b.breaches[found] = append(b.breaches[found], number)
		}
		latestOfKey[key] = e
	}
	return b
}

func (b *balance) count(e *entry) {
	b.confirmed++
	b.duplicates += max(e.successes+e.parked-1, 0)
	b.mostCalls = max(b.mostCalls, e.calls)
	switch {
	case e.successes > 0:
		b.handled++
	case e.parked > 0:
		b.parked++
	}
	if e.hangs > 0 && e.calls > e.hangs {
		b.timedOut++
	}
}

// judge returns the breaches for one message. previous is the one before it with the same key, or nil.
func (p promise) judge(k kind, e, previous *entry, faults int) (found []breach) {
	check := func(b breach, broken bool) {
		if broken {
			found = append(found, b)
		}
	}
	handled, parked := e.successes > 0, e.parked > 0

	check(lost, !handled && !parked)
	check(wronglyParked, parked && k.canSucceed())
	check(parkedEarly, parked && !k.canSucceed() && k != malformed && e.calls < p.attempts)
	check(damaged, e.damaged)
	// Each fault may make a message start over, and so does its replay.
	check(spinning, e.calls > p.attempts*(faults+2))
	// An audit is made with the queues empty, so a message that is not parked has been acked.
	check(noOutput, handled && !parked && e.outputs == 0)
	check(strayOutput, !handled && e.outputs > 0)
	if p.inbox {
		check(twoOutputs, e.otherOutputID)
		check(noEffect, handled && e.effects == 0)
		check(effectTwice, e.effects > 1)
		check(strayEffect, !k.canSucceed() && e.effects > 0)
	}
	if p.ordered {
		check(outOfOrder, previous != nil && e.firstBegan != 0 && (previous.finished == 0 || previous.finished > e.firstBegan))
		check(overlapping, e.overlapped)
	}
	return found
}

// incomplete reports whether something is missing that could still be on its way.
func (b balance) incomplete() bool { return len(b.breaches[lost])+len(b.breaches[noOutput]) > 0 }

// check returns an error for each way in which the promise was broken.
func (b balance) check() error {
	err := b.breaches.err()
	if b.refused > b.mayRefuse {
		err = errors.Join(err, fmt.Errorf("%d calls went to a dependency that was down, and a pause explains %d", b.refused, b.mayRefuse))
	}
	return err
}
