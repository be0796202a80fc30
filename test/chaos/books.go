package main

import (
	"bytes"
	"fmt"
	"sync"
	"time"
)

// accounts is how many keys a campaign's messages have.
const accounts = 400

const silentStall breach = "stalled with no word from health, the log or the status"

// mix says one in how many messages is of each kind that is not healthy.
type mix struct{ flaky, replayable, malformed, crashing int }

// transfers derives each message of a campaign from its number.
type transfers struct {
	workload
	mix
}

func (t transfers) kindOf(number int) kind {
	isOneIn := func(n int) bool { return n > 0 && number%n == n/2 }
	switch {
	case isOneIn(t.crashing):
		return crashing
	case isOneIn(t.malformed):
		return malformed
	case isOneIn(t.replayable):
		return replayable
	case isOneIn(t.flaky):
		return flaky
	}
	return healthy
}

func (t transfers) keyOf(number int) int { return int(t.draw(number) % accounts) }

func (t transfers) body(number int) []byte {
	body := fmt.Appendf(nil, `{"number":%d,"kind":%d}`, number, t.kindOf(number))
	if t.kindOf(number) == malformed {
		return body[:len(body)-1]
	}
	return body
}

// books record what has become of a campaign's messages, as the database and the parking queues show it. They are safe for concurrent use.
type books struct {
	transfers
	// stallLimit is how long a key may stand still without a report.
	stallLimit time.Duration

	mu sync.Mutex
	// records has one for each message that is committed to the outbox, and done counts those that have reached their end.
	records []record
	done    int
	keys    [accounts]line
	// reportedAt is when health, the log or the status last told of trouble.
	reportedAt time.Time
	// longStalls counts the times that any key stood still for stallLimit, and isInLongStall is set during one.
	longStalls    int
	isInLongStall bool
	longestStall  time.Duration
}

type record struct {
	// position is that of the message's earliest posting, or 0.
	position                                         int64
	postedTwice                                      bool
	parked, wronglyParked, damaged, stalledInSilence bool
}

// line is how far a key has come.
type line struct {
	// waiting has the key's messages after the latest that has reached its end.
	waiting []int
	movedAt time.Time
}

// recordCommit adds the messages before end.
func (b *books) recordCommit(end int, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for number := len(b.records); number < end; number++ {
		b.records = append(b.records, record{})
		l := &b.keys[b.keyOf(number)]
		if l.waiting = append(l.waiting, number); len(l.waiting) == 1 {
			l.movedAt = now
		}
	}
}

// update reports false for a message whose commit is not on record yet.
func (b *books) update(number int, now time.Time, change func(*record)) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if number < 0 || number >= len(b.records) {
		return false
	}
	wasDone := b.isDone(number)
	if change(&b.records[number]); wasDone || !b.isDone(number) {
		return true
	}
	b.done++
	l := &b.keys[b.keyOf(number)]
	for l.movedAt = now; len(l.waiting) > 0 && l.waiting[0] <= number; {
		l.waiting = l.waiting[1:]
	}
	return true
}

// isDone is called with mu. Only a malformed message may end without a posting.
func (b *books) isDone(number int) bool {
	r := b.records[number]
	return r.position != 0 || r.parked && b.kindOf(number) == malformed
}

// recordPosting may be told of one posting again.
func (b *books) recordPosting(number int, position int64, now time.Time) bool {
	return b.update(number, now, func(r *record) {
		r.postedTwice = r.postedTwice || r.position != 0 && r.position != position
		r.position = earliest(r.position, position)
	})
}

func (b *books) recordParked(number int, body []byte, wasReplayed bool, now time.Time) bool {
	return b.update(number, now, func(r *record) {
		k := b.kindOf(number)
		r.parked = true
		r.wronglyParked = r.wronglyParked || k == healthy || k == flaky || wasReplayed
		r.damaged = r.damaged || !bytes.Equal(body, b.body(number))
	})
}

func (b *books) recordReport(now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reportedAt = now
}

func (b *books) progress() (committed, done int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.records), b.done
}

// standstill is a key that has a message to handle, and has handled none for a time.
type standstill struct {
	key, message int
	lasted       time.Duration
}

func (s standstill) String() string {
	return fmt.Sprintf("key %d has waited %s for message %d", s.key, s.lasted.Round(time.Second), s.message)
}

// checkStalls returns the longest stall of the moment. One is a breach once stallLimit of it has passed without a report.
func (b *books) checkStalls(now time.Time) (longest standstill) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key, l := range b.keys {
		if len(l.waiting) == 0 {
			continue
		}
		s := standstill{key, l.waiting[0], now.Sub(l.movedAt)}
		if s.lasted > longest.lasted {
			longest = s
		}
		if min(s.lasted, now.Sub(b.reportedAt)) >= b.stallLimit {
			b.records[s.message].stalledInSilence = true
		}
	}
	isLong := longest.lasted >= b.stallLimit
	if isLong && !b.isInLongStall {
		b.longStalls++
	}
	b.isInLongStall, b.longestStall = isLong, max(b.longestStall, longest.lasted)
	return longest
}

// statement is what the books say.
type statement struct {
	committed, posted, parked, longStalls int
	longestStall                          time.Duration
	breaches                              breaches
}

// audit takes a message that has not reached its end for lost.
func (b *books) audit() statement {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := statement{committed: len(b.records), longStalls: b.longStalls, longestStall: b.longestStall, breaches: breaches{}}
	var latestOfKey [accounts]int64
	for number, r := range b.records {
		check := func(what breach, broken bool) {
			if broken {
				s.breaches[what] = append(s.breaches[what], number)
			}
		}
		check(lost, !b.isDone(number))
		check(effectTwice, r.postedTwice)
		check(wronglyParked, r.wronglyParked)
		check(damaged, r.damaged)
		check(silentStall, r.stalledInSilence)
		if r.parked {
			s.parked++
		}
		if r.position != 0 {
			s.posted++
			latest := &latestOfKey[b.keyOf(number)]
			check(outOfOrder, r.position < *latest)
			*latest = r.position
		}
	}
	return s
}
