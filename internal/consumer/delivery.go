package consumer

import (
	"context"
	"sync"
	"sync/atomic"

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

	vacate      func()
	vacated     sync.Once
	inUse       atomic.Pointer[chan struct{}]
	rejectOnAck atomic.Bool
}

// Hold keeps the delivery counted as running until release is called, even if its message is acked before that.
func (d *Delivery) Hold() (release func()) {
	released := make(chan struct{})
	if !d.inUse.CompareAndSwap(nil, &released) {
		return func() {}
	}
	return func() { close(released) }
}

// Yield lets another handler start.
func (d *Delivery) Yield() { d.vacated.Do(d.vacate) }

// RejectOnAck makes the message's Ack a basic.reject.
func (d *Delivery) RejectOnAck() { d.rejectOnAck.Store(true) }

type verdict int

const (
	ack verdict = iota
	reject
	requeue
	// blameless is for a message that goes back to its queue without having failed.
	blameless
)

// await returns the verdict on msg, once there is one or the wait has been abandoned.
func (d *Delivery) await(msg *message.Message, abandoned <-chan struct{}) verdict {
	select {
	case <-msg.Acked():
	case <-msg.Nacked():
	case <-abandoned:
	}
	switch {
	case flow.Closed(msg.Acked()) && d.rejectOnAck.Load():
		return reject
	case flow.Closed(msg.Acked()):
		return ack
	case flow.Closed(d.Stopping):
		return blameless
	}
	return requeue
}

// finish waits for a Hold to be released, and then ends the delivery.
func (d *Delivery) finish(cancel context.CancelFunc, abandoned <-chan struct{}) {
	if released := d.inUse.Load(); released != nil {
		select {
		case <-*released:
		case <-abandoned:
		}
	}
	cancel()
	d.Yield()
}
