package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
)

var errTimedOut = fmt.Errorf("%w, whose acknowledgement had timed out", errCancelled)

// timeoutBehind returns the consumer timeout if that has ended the session, or else 0, and the cause in words that say so.
// RabbitMQ 4.3 does not tell its timeout, but that runs from delivery, and so has struck the oldest unsettled message.
func (n *session) timeoutBehind(cause error) (time.Duration, error) {
	timeout, timedOut := broker.ConsumerTimeout(cause)
	timeout = cmp.Or(timeout, broker.EstimateTimeout(n.oldestUnsettled()))
	switch {
	case timedOut:
		return timeout, cause
	case errors.Is(cause, errCancelled) && n.Queue.CancelWasTimeout(func() (amqp.Queue, error) { return n.Connection.Count(n.alive, n.name) }):
		return timeout, errTimedOut
	}
	return 0, cause
}

func (d *delivery) noteArrival() { d.arrivedAfter.Store(int64(time.Since(d.session.openedAt))) }

// oldestUnsettled returns how long ago the session's oldest unsettled message arrived, or 0.
func (n *session) oldestUnsettled() (age time.Duration) {
	for _, job := range n.scheduled.Jobs() {
		d := job.Owner.(*delivery)
		if after := time.Duration(d.arrivedAfter.Load()); d.session == n && after > 0 {
			age = max(age, time.Since(n.openedAt)-after)
		}
	}
	return age
}

// chargeOverdue returns the deliveries whose calls are to blame for the consumer timeout.
// They include those of earlier sessions, because a handler that ignores its context keeps its slot when its channel is gone.
func (f *feed) chargeOverdue(timeout time.Duration) (overdue []*delivery) {
	for _, job := range f.scheduled.Jobs() {
		d := job.Owner.(*delivery)
		if dispatched := d.dispatched.Load(); d.session.feed == f && dispatched != nil && dispatched.ChargeTimeout(timeout) {
			overdue = append(overdue, d)
		}
	}
	return overdue
}
