package pipeline

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/text"
)

// maxTimedOut bounds the memory for messages that another process has since settled.
const maxTimedOut = 1000

// timeouts remembers the messages that have outlasted the broker's consumer timeout.
// Nothing can be written on such a message, since the broker has taken it back.
type timeouts struct {
	any atomic.Bool

	mu       sync.Mutex
	byDigest map[uint64]timedOut
}

type timedOut struct {
	times   int
	firstAt time.Time
	timeout time.Duration
}

var digestSeed = maphash.MakeSeed()

// digest is the same for each delivery and each copy of a message.
func (d *Delivery) digest() uint64 {
	return maphash.Comparable(digestSeed, [...]string{d.Message.UUID, d.Raw.MessageId}) ^ maphash.Bytes(digestSeed, d.Raw.Body)
}

// ChargeTimeout is called for each unsettled delivery when the consumer timeout has struck, from any goroutine.
// It counts a failed attempt if the handler has had the message for about all that time, and reports whether it has.
func (d *Delivery) ChargeTimeout(timeout time.Duration) bool {
	if d.state.Busy() < max(timeout*9/10, 1) {
		return false
	}
	q, t := d.Queue, &d.Queue.timeouts
	q.logger.Error("Message has outlasted the consumer timeout, which counts as a failed attempt", fmt.Errorf("the timeout is %s", timeout),
		watermill.LogFields{"queue": q.Queue, "message_uuid": text.Line(d.id(), 255)})

	digest := d.digest()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byDigest == nil || len(t.byDigest) >= maxTimedOut {
		t.byDigest = map[uint64]timedOut{}
	}
	before := t.byDigest[digest]
	t.byDigest[digest] = timedOut{before.times + 1, cmp.Or(before.firstAt, time.Now()), timeout}
	t.any.Store(true)
	return true
}

// countTimeouts adds the message's timeouts to its attempts, and returns an error if they have used up the round.
func (d *Delivery) countTimeouts(roundSize int) error {
	s, t := &d.state, &d.Queue.timeouts
	if !t.any.Load() {
		return nil
	}
	digest := d.digest()
	t.mu.Lock()
	defer t.mu.Unlock()
	record, ok := t.byDigest[digest]
	if !ok {
		return nil
	}
	s.Attempts += record.times
	s.InRound += record.times
	s.FirstFailedAt = cmp.Or(s.FirstFailedAt, record.firstAt)
	if d.timedOut = true; s.InRound < roundSize {
		return nil
	}
	return fmt.Errorf("the handler outlasted the broker's consumer timeout of %s", record.timeout)
}

// forgetTimeouts is called when the message has an outcome. After another timeout, that comes too late to count.
func (d *Delivery) forgetTimeouts() {
	if !d.timedOut || flow.Closed(d.Stopping) {
		return
	}
	t, digest := &d.Queue.timeouts, d.digest()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byDigest, digest)
	t.any.Store(len(t.byDigest) > 0)
}
