package consumer

import (
	"context"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/outage"
	"github.com/spillway/spillway/internal/pipeline"
)

// delivery is a message on its way to a handler, and the pipeline.Intake of that message.
type delivery struct {
	pipeline.Delivery
	session *session
	// suspect is true for a message from the side queue of the crash limit.
	suspect bool
	// releaseKey, if set, lets the next message with the same key start.
	releaseKey func()
	cancel     context.CancelFunc

	mu sync.Mutex
	// placed is true while it has a handler's place, and ended once it can have none.
	placed, ended bool
	// replaced is true if no worker waits for it to end, as once another has taken over from its own.
	replaced bool
	// begun is true once the pipeline has had it, and inPipeline while it has. progress, if set, is closed when either changes.
	begun, inPipeline     bool
	progress              chan struct{}
	rejectOnAck, setAside bool
}

func (n *session) newDelivery(raw amqp.Delivery) *delivery {
	d := &delivery{session: n}
	d.Raw, d.Queue, d.Intake = raw, n.Queue, d
	d.Stopping, d.Capacity = n.intake.Done(), n.Consume.Qos.PrefetchCount
	d.Alone = n.prefetch < d.Capacity
	return d
}

// undispatched returns a delivery that is only to be copied.
func (n *session) undispatched(raw amqp.Delivery) *pipeline.Delivery {
	return &pipeline.Delivery{Raw: raw, Queue: n.Queue, Intake: pipeline.PlainIntake{}}
}

// redelivery ends d, but for its key, and returns a fresh delivery of the same message.
func (d *delivery) redelivery() *delivery {
	next := d.session.newDelivery(d.Raw)
	next.Raw.Redelivered, next.Fault = true, d.Fault
	d.mu.Lock()
	next.releaseKey, d.releaseKey = d.releaseKey, nil
	d.mu.Unlock()
	next.replaced = d.finish()
	next.Decode(d.session.Marshaler)
	return next
}

// Begin keeps the delivery counted as running until End, even if its message is acked before that.
func (d *delivery) Begin(breaker *outage.Breaker) {
	if flow.Closed(d.Message.Acked()) {
		d.session.ackedAhead.Store(true)
	}
	d.session.follow(breaker)
	d.setInPipeline(true)
}

func (d *delivery) End() { d.setInPipeline(false) }

func (d *delivery) setInPipeline(in bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.begun, d.inPipeline = true, in
	if d.progress != nil {
		close(d.progress)
		d.progress = nil
	}
}

// RejectOnAck refuses for a suspect, which the side queue would drop.
func (d *delivery) RejectOnAck() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rejectOnAck = !d.suspect && !flow.Closed(d.Message.Acked())
	return d.rejectOnAck
}

func (d *delivery) rejects() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rejectOnAck
}

func (d *delivery) SetAside() bool {
	d.Yield()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.setAside && !d.ended && !d.suspect {
		d.setAside = true
		d.session.makeRoom(int(d.session.setAside.Add(1)))
	}
	return d.setAside
}

// await reports whether the message is acked, once it has a verdict or the drain has given up on it.
func (d *delivery) await() (acked bool) {
	select {
	case <-d.Message.Acked():
	case <-d.Message.Nacked():
	case <-d.session.abandoned:
	}
	return flow.Closed(d.Message.Acked())
}

// awaitMiddleware reports whether any handler has the middleware. The router adds it only after it has subscribed.
func (n *session) awaitMiddleware() bool {
	select {
	case <-n.Pipeline.InUse():
	case <-time.After(n.Pipeline.RequeuePause()):
	case <-n.intake.Done():
	}
	return flow.Closed(n.Pipeline.InUse())
}

// awaitBegin reports whether the pipeline has had the message, which outer middleware may have acked on its way there.
func (d *delivery) awaitBegin() bool {
	begun := d.until(func() bool { return d.begun })
	if begun == nil {
		return true
	}
	return !flow.Sleep(d.session.Pipeline.RequeuePause(), begun)
}

// until returns nil if reached holds, and otherwise a channel that is closed when the pipeline next begins or ends.
func (d *delivery) until(reached func() bool) <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if reached() {
		return nil
	}
	d.progress = make(chan struct{})
	return d.progress
}

// finish waits for the pipeline to be done, and ends the delivery. It reports whether its worker has been replaced.
func (d *delivery) finish() (replaced bool) {
	n := d.session
	if done := d.until(func() bool { return !d.inPipeline }); done != nil {
		select {
		case <-done:
		case <-n.abandoned:
		}
	}
	if d.cancel != nil {
		d.cancel()
	}
	n.active.remove(d)
	return d.end()
}

// end gives up all that the delivery holds. It can be called more than once.
func (d *delivery) end() (replaced bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.vacate()
	if d.releaseKey != nil {
		d.releaseKey()
	}
	if d.setAside {
		d.session.setAside.Add(-1)
	}
	d.ended, d.releaseKey, d.setAside = true, nil, false
	return d.replaced
}
