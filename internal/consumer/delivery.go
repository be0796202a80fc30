package consumer

import (
	"context"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
)

// Delivery is a message on its way to a handler, with the controls that the middleware has over it.
type Delivery struct {
	amqp.Delivery

	// Stopping is closed when a drain begins, or the delivery's channel dies.
	Stopping <-chan struct{}
	// Suspect is true for a message from the side queue of the crash limit.
	Suspect bool
	// Crashes is 0, unless the message has reached the crash limit and must not be run.
	Crashes int

	// msg is nil if the router never got the message.
	msg    *message.Message
	cancel context.CancelFunc

	mu sync.Mutex
	// session is where the delivery takes a handler's place. It is nil for a suspect, and once the delivery has ended.
	session *session
	// vacated is true while it has given up that place, and replaced once another worker has taken over from its own.
	vacated, replaced bool

	holds       int
	released    chan struct{}
	rejectOnAck bool
}

// Hold keeps the delivery counted as running until Release, even if its message is acked before that.
func (d *Delivery) Hold() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holds++
}

// Release ends a Hold.
func (d *Delivery) Release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.holds--; d.holds == 0 && d.released != nil {
		close(d.released)
		d.released = nil
	}
}

// Yield lets another handler start, on a new worker, while this delivery's worker waits for its verdict.
func (d *Delivery) Yield() {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := d.session
	if n == nil || d.vacated {
		return
	}
	n.vacate()
	if !d.replaced {
		n.running.Go(n.work)
	}
	d.vacated, d.replaced = true, true
}

// Resume waits for a handler's place, if Yield has given it up. It reports false if the intake ends first.
func (d *Delivery) Resume() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.session != nil && d.vacated {
		d.vacated = !d.session.occupy()
	}
	return !d.vacated
}

// RejectOnAck makes the message's Ack a basic.reject.
func (d *Delivery) RejectOnAck() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rejectOnAck = true
}

type verdict int

const (
	ack verdict = iota
	reject
	requeue
	// blameless is for a message that goes back to its queue without having failed.
	blameless
)

// await returns the verdict, once there is one or the wait has been abandoned.
func (d *Delivery) await(abandoned <-chan struct{}) verdict {
	acked := false
	if d.msg != nil {
		select {
		case <-d.msg.Acked():
		case <-d.msg.Nacked():
		case <-abandoned:
		}
		acked = flow.Closed(d.msg.Acked())
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case acked && d.rejectOnAck:
		return reject
	case acked:
		return ack
	case flow.Closed(d.Stopping):
		return blameless
	}
	return requeue
}

// finish waits for every Hold to be released, and ends the delivery. It reports whether its worker has been replaced.
func (d *Delivery) finish(abandoned <-chan struct{}) (replaced bool) {
	if released := d.whenReleased(); released != nil {
		select {
		case <-released:
		case <-abandoned:
		}
	}
	d.cancel()

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.session != nil && !d.vacated {
		d.session.vacate()
	}
	d.session = nil
	return d.replaced
}

// whenReleased returns nil if there is no Hold, as there usually is not by the time of the verdict.
func (d *Delivery) whenReleased() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.holds > 0 {
		d.released = make(chan struct{})
	}
	return d.released
}
