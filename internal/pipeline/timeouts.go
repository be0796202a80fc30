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
const maxTimedOut = 100_000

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
// It counts a failed attempt if the handler has had the message for about all that time. Any message of a batch may be
// the one that has held it up, so none is charged, and each will run alone. It reports whether the call is to blame in either way.
func (d *Delivery) ChargeTimeout(timeout time.Duration) bool {
	if !d.claimed.Load() {
		return false
	}
	q, t := d.Queue, &d.Queue.timeouts
	fields, cause := watermill.LogFields{"queue": q.Queue, "message_uuid": text.Line(d.id(), 255)}, fmt.Errorf("the timeout is %s", timeout)
	charge := 0
	switch busy, inBatch := d.Job.Busy(); {
	case inBatch && busy >= timeout/2:
		q.logger.Error("Message's batch has run into the consumer timeout, so it will run alone", cause, fields)
	case !inBatch && busy >= max(timeout*9/10, 1):
		q.logger.Error("Message has outlasted the consumer timeout, which counts as a failed attempt", cause, fields)
		charge = 1
	default:
		return false
	}

	digest := d.digest()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byDigest == nil || len(t.byDigest) >= maxTimedOut {
		t.byDigest = map[uint64]timedOut{}
	}
	before := t.byDigest[digest]
	t.byDigest[digest] = timedOut{before.times + charge, cmp.Or(before.firstAt, time.Now()), timeout}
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
	d.Job.Unbatch()
	s.Attempts += record.times
	s.InRound += record.times
	s.FirstFailedAt = cmp.Or(s.FirstFailedAt, record.firstAt)
	if d.timedOut = true; s.InRound < roundSize {
		return nil
	}
	return fmt.Errorf("the handler outlasted the broker's consumer timeout of %s", record.timeout)
}

// forgetTimeouts is called when the message has an outcome. If its channel has died meanwhile, the message comes back, and keeps its count.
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
