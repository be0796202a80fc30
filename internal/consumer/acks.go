package consumer

import (
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// maxAckDelay is the longest that an ack waits for others to join it, and maxRun how many are worth waiting for.
	maxAckDelay = 500 * time.Microsecond
	maxRun      = 32
	// maxGapDelay is how long an ack waits for an earlier message's verdict, so that one frame can cover both.
	// It is about the time that the broker takes to confirm a failed message's copy.
	maxGapDelay = 10 * time.Millisecond
)

// acks puts one channel's verdicts on the wire, and sends runs of acks as one frame.
// Errors are dropped: they mean that the channel is dead, and its messages are back in the queue.
type acks struct {
	// run is how many acks are worth a frame.
	prefetch, run int
	// queued, if set, returns how many of the open messages are only waiting for a slot.
	queued func() int

	// writing keeps frames in order: an ack that spans a tag must not overtake that tag's own. It is taken before mu.
	writing sync.Mutex
	wire    amqp.Acknowledger

	mu sync.Mutex
	// open holds the delivery tags with no verdict, ascending.
	open []uint64
	// latest is the tag of the latest delivery.
	latest uint64
	due    []dueAck
	// fresh counts the acks since the last flush.
	fresh int
	timer *time.Timer
}

type dueAck struct {
	tag   uint64
	since time.Time
}

// newAcks keeps a run to a quarter of the prefetch, so that the broker always has room to send.
func newAcks(wire amqp.Acknowledger, prefetch int) *acks {
	a := &acks{wire: wire, prefetch: prefetch, run: min(prefetch/4, maxRun)}
	a.timer = time.AfterFunc(time.Hour, a.flushReady)
	a.timer.Stop()
	return a
}

// track must be told of every delivery, in order.
func (a *acks) track(tag uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open, a.latest = append(a.open, tag), tag
}

func (a *acks) ack(tag uint64) {
	a.mu.Lock()
	a.untrack(tag)
	a.due = append(a.due, dueAck{tag, time.Now()})
	a.fresh++
	fresh := a.fresh
	a.mu.Unlock()

	switch {
	case a.run < 2:
		a.flush()
	case fresh == 1:
		a.timer.Reset(maxAckDelay)
	case fresh == a.run:
		// The next handler need not wait for the write.
		go a.flushReady()
	}
}

// reject, unlike a nack, counts as a failure on every version of RabbitMQ.
func (a *acks) reject(tag uint64, requeue bool) {
	// The tag stays open until this is on the wire, so that no ack can span it before.
	_ = a.wire.Reject(tag, requeue)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.untrack(tag)
}

// nack returns a message that has not failed.
func (a *acks) nack(tag uint64) {
	_ = a.wire.Nack(tag, false, true)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.untrack(tag)
}

// flush sends every ack.
func (a *acks) flush() { a.send(0) }

// flushReady leaves out those that can still wait for an earlier message.
func (a *acks) flushReady() { a.send(maxGapDelay) }

// send covers with one frame the tags below the oldest open one. The others go singly, once they have waited for so long.
func (a *acks) send(patience time.Duration) {
	a.writing.Lock()
	defer a.writing.Unlock()
	covered, single := a.takeDue(patience)
	if len(covered) > 0 {
		_ = a.wire.Ack(covered[len(covered)-1], len(covered) > 1)
	}
	for _, tag := range single {
		_ = a.wire.Ack(tag, false)
	}
}

func (a *acks) takeDue(patience time.Duration) (covered, single []uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.timer.Stop()
	a.fresh = 0
	now := time.Now()
	covered = make([]uint64, 0, len(a.due))
	a.due = slices.DeleteFunc(a.due, func(d dueAck) bool {
		if len(a.open) > 0 && d.tag > a.open[0] {
			return false
		}
		covered = append(covered, d.tag)
		return true
	})
	slices.Sort(covered)
	// Waiting acks must leave room in the prefetch, or handlers would stand idle.
	room := a.prefetch - len(a.open)
	if len(a.due) > 0 && a.queued != nil {
		room += a.queued()
	}
	maxWaiting := max(room, 0) / 2
	for len(a.due) > maxWaiting || len(a.due) > 0 && now.Sub(a.due[0].since) >= patience {
		single, a.due = append(single, a.due[0].tag), a.due[1:]
	}
	if len(a.due) > 0 {
		a.timer.Reset(patience - now.Sub(a.due[0].since))
	}
	return covered, single
}

func (a *acks) latestTag() uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.latest
}

func (a *acks) unsettled() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.open)
}

// isOldest reports whether every earlier delivery has its verdict, and this one has not.
func (a *acks) isOldest(tag uint64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.open) > 0 && a.open[0] == tag
}

func (a *acks) isOpen(tag uint64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, open := slices.BinarySearch(a.open, tag)
	return open
}

func (a *acks) untrack(tag uint64) {
	if a.open[0] == tag {
		a.open = a.open[1:]
		return
	}
	i, _ := slices.BinarySearch(a.open, tag)
	a.open = slices.Delete(a.open, i, i+1)
}
