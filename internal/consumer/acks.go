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
)

// acks puts one channel's verdicts on the wire, and sends runs of acks as one frame.
// Errors are dropped: they mean that the channel is dead, and its messages are back in the queue.
type acks struct {
	run int

	// writing keeps frames in order: an ack that spans a tag must not overtake that tag's own. It is taken before mu.
	writing sync.Mutex
	wire    amqp.Acknowledger

	mu sync.Mutex
	// open and due are delivery tags that the broker still holds: those with no verdict, ascending, and those to be acked.
	open, due []uint64
	timer     *time.Timer
}

// newAcks holds back at most a quarter of the prefetch, so that the broker always has room to send.
func newAcks(wire amqp.Acknowledger, prefetch int) *acks {
	a := &acks{wire: wire, run: min(prefetch/4, maxRun)}
	a.timer = time.AfterFunc(time.Hour, a.flush)
	a.timer.Stop()
	return a
}

// track must be told of every delivery, in order.
func (a *acks) track(tag uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open = append(a.open, tag)
}

func (a *acks) ack(tag uint64) {
	a.mu.Lock()
	a.untrack(tag)
	a.due = append(a.due, tag)
	due := len(a.due)
	a.mu.Unlock()

	switch {
	case a.run < 2:
		a.flush()
	case due == 1:
		a.timer.Reset(maxAckDelay)
	case due == a.run:
		// The next handler need not wait for the write.
		go a.flush()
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

// flush covers with one frame the tags below the oldest open one. The others go singly, and do not wait for it.
func (a *acks) flush() {
	a.writing.Lock()
	defer a.writing.Unlock()
	covered, single := a.takeDue()
	if len(covered) > 0 {
		_ = a.wire.Ack(covered[len(covered)-1], len(covered) > 1)
	}
	for _, tag := range single {
		_ = a.wire.Ack(tag, false)
	}
}

func (a *acks) takeDue() (beforeOldestOpen, after []uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.timer.Stop()
	due := slices.Clone(a.due)
	a.due = a.due[:0]
	slices.Sort(due)
	if len(a.open) == 0 {
		return due, nil
	}
	i, _ := slices.BinarySearch(due, a.open[0])
	return due[:i], due[i:]
}

func (a *acks) unsettled() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.open)
}

func (a *acks) untrack(tag uint64) {
	i, _ := slices.BinarySearch(a.open, tag)
	a.open = slices.Delete(a.open, i, i+1)
}
