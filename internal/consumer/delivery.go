package consumer

import (
	"context"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/scheduler"
)

// delivery is a message from its arrival to its verdict. The router may get it more than once in that time, as another pipeline.Delivery.
type delivery struct {
	*pipeline.Delivery
	first   pipeline.Delivery
	job     scheduler.Job
	session *session
	culprit
	// marker is the token of a message that only marks a place among a released key's followers.
	marker string

	// arrivedAfter is how old the session was when the broker sent the message, and 0 for a suspect that is not fetched yet.
	arrivedAfter atomic.Int64
	// dispatched is the pipeline.Delivery that the router has, for other goroutines to read. cancel ends its context.
	dispatched atomic.Pointer[pipeline.Delivery]
	cancel     context.CancelFunc
}

func (n *session) newDelivery(raw *amqp.Delivery) *delivery {
	d := &delivery{session: n, cancel: func() {}}
	d.use(&d.first, raw)
	d.job.ID, d.job.Owner = d.RawID(), d
	return d
}

func (d *delivery) use(next *pipeline.Delivery, raw *amqp.Delivery) {
	n := d.session
	next.Raw, next.Queue, next.Job, next.Source = *raw, n.Queue, &d.job, n.source
	next.Stopping, next.Capacity, next.OnOwnChannel = n.intake.Done(), n.Consume.Qos.PrefetchCount, !n.forwarded
	next.Forwarded = n.forwarded
	d.Delivery = next
}

type verdict int

const (
	ack verdict = iota
	reject
	requeue
	// blameless is for a message that goes back to its queue without having failed.
	blameless
	// again is for a message that the router must get once more from here.
	again
)

// Carry takes the message to the router, and its verdict to the broker.
func (d *delivery) Carry() (next scheduler.Carrier) {
	n := d.session
	var v verdict
	switch {
	case d.marker != "":
		v = n.release.pass(d)
	case n.holds != nil:
		v = n.holds.deliver(d)
	default:
		v = d.deliver()
	}
	// Returned to its partition, the message would get behind a marker that says that the partition is empty.
	if v == requeue && n.yield != nil {
		v = again
	}
	switch {
	// Back at the head of the queue, the message would be the only probe for as long as it is requeued.
	case v == requeue && n.takesOnlyProbes() && d.GiveWay(n.intake, time.Time{}):
		v = ack
	case v == again:
		if d.redeliver() {
			return nil
		}
		v = blameless
	}
	n.settle(d, v)
	next = d.job.Leave(n.abandoned)
	d.cancel()
	n.busy.Done()
	return next
}

// redeliver reports false if the intake has ended. Otherwise the delivery belongs to its next Carry.
func (d *delivery) redeliver() bool {
	previous, cancel := d.Delivery, d.cancel
	defer cancel()
	d.use(&pipeline.Delivery{Fault: previous.Fault}, &previous.Raw)
	d.Raw.Redelivered = true
	return d.job.Redispatch(d.session.abandoned)
}

// deliver hands the message to the router, and returns what to do with it.
func (d *delivery) deliver() verdict {
	n := d.session
	if flow.Closed(d.Stopping) {
		return blameless
	}
	if d.Message == nil {
		d.Decode(n.Marshaler)
	}
	acked := d.dispatch() && d.awaitVerdict()
	switch {
	case acked && d.Fault != nil && !d.AwaitClaim(n.Pipeline.RequeuePause()):
		// Only a handler without the middleware acks a stand-in that it has not seen.
		n.Logger.Error("Message requeued", d.NoMiddleware(), nil)
	case acked && d.Rejected():
		return reject
	case acked:
		return ack
	}
	return d.afterNack()
}

func (d *delivery) dispatch() bool {
	n := d.session
	if d.Fault != nil && !n.awaitMiddleware() {
		if !flow.Closed(d.Stopping) {
			n.Logger.Error("Message requeued", d.NoMiddleware(), nil)
		}
		return false
	}
	if flow.Closed(n.Pipeline.InUse()) {
		d.OwePause(n.Pipeline.RequeuePause())
	}
	var ctx context.Context
	ctx, d.cancel = context.WithCancel(n.alive)
	d.Attach(ctx)
	d.dispatched.Store(d.Delivery)
	select {
	case n.out <- d.Message:
		return true
	case <-d.Stopping:
		return false
	}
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

// awaitVerdict reports whether the message is acked, once it has a verdict or the drain has given up on it.
func (d *delivery) awaitVerdict() (acked bool) {
	select {
	case <-d.Message.Acked():
	case <-d.Message.Nacked():
	case <-d.session.abandoned:
	}
	return flow.Closed(d.Message.Acked())
}

// afterNack gives a failure that the pipeline has not seen, such as outer middleware's, the same care as its own:
// a pause, and a requeue that neither uses up the delivery limit nor breaks the order.
func (d *delivery) afterNack() verdict {
	n, pause := d.session, d.OwedPause()
	if n.Queue.RetriesInPlace() {
		pause = max(pause, n.Pipeline.RequeuePause())
	}
	switch {
	case flow.Closed(d.Stopping):
		return blameless
	case pause == 0:
		return requeue
	}
	if d.job.Rest(); !flow.Sleep(pause, d.Stopping) {
		return blameless
	}
	switch d.Requeue(n.intake) {
	case pipeline.Copied:
		return ack
	case pipeline.InPlace:
		return again
	}
	return requeue
}

func (n *session) settle(d *delivery, v verdict) {
	n.cancelBeforeGrowing()
	switch v {
	case ack:
		n.acks.ack(d.Raw.DeliveryTag)
		n.countSettled()
		if !n.settledAny.Load() {
			n.settledAny.Store(true)
		}
		if n.Queue.IsStream() {
			n.offsets.settle(&d.Raw)
		}
	case reject, requeue:
		n.acks.reject(d.Raw.DeliveryTag, v == requeue)
	default:
		n.giveBack(d.Raw)
	}
}
