package consumer

import (
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// linger is the longest that an ack waits for others to join it.
const linger = 500 * time.Microsecond

// acks puts one channel's verdicts on the wire, and sends runs of acks as one frame.
// Errors are dropped: they mean that the channel is dead, and its messages are back in the queue.
type acks struct {
	wire  amqp.Acknowledger
	batch int

	mu sync.Mutex
	// open and due are delivery tags that the broker still holds: those with no verdict, ascending, and those to be acked.
	open, due []uint64
	timer     *time.Timer
}

// newAcks holds back at most a quarter of the prefetch, so that the broker always has room to send.
func newAcks(wire amqp.Acknowledger, prefetch int) *acks {
	a := &acks{wire: wire, batch: min(prefetch/4, 64)}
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
	defer a.mu.Unlock()
	a.untrack(tag)
	a.due = append(a.due, tag)
	if len(a.due) >= a.batch {
		a.send()
	} else if len(a.due) == 1 {
		a.timer.Reset(linger)
	}
}

// reject, unlike a nack, counts as a failure on every version of RabbitMQ.
func (a *acks) reject(tag uint64, requeue bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.untrack(tag)
	_ = a.wire.Reject(tag, requeue)
}

func (a *acks) flush() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.send()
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

// send covers with one frame the tags below the oldest open one. The others go singly, and do not wait for it.
func (a *acks) send() {
	a.timer.Stop()
	slices.Sort(a.due)
	covered := len(a.due)
	if len(a.open) > 0 {
		covered, _ = slices.BinarySearch(a.due, a.open[0])
	}
	if covered > 0 {
		_ = a.wire.Ack(a.due[covered-1], covered > 1)
	}
	for _, tag := range a.due[covered:] {
		_ = a.wire.Ack(tag, false)
	}
	a.due = a.due[:0]
}
