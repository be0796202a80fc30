package consumer

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/pipeline"
)

// consume hands deliveries to the router until the intake ends, and returns why it did.
func (n *session) consume() error {
	if n.CrashLimit != nil {
		n.suspects = newSuspects(n)
		n.spawn(n.suspects.run)
	}
	if n.OrderBy != nil {
		n.spawn(n.sortByKey)
	} else {
		for range n.Concurrency {
			n.spawn(n.work)
		}
	}
	n.awaitResize()
	// The worker whose turn it is may still be taking a delivery.
	n.turn.Lock()
	defer n.turn.Unlock()
	return context.Cause(n.intake)
}

// work sees one delivery after another through to its verdict. It ends with the intake, or when a Yield has replaced it.
func (n *session) work() {
	for d := n.nextWithPlace(); d != nil; d = n.nextWithPlace() {
		if replaced := n.handle(d); replaced {
			return
		}
	}
}

// nextWithPlace returns nil if the intake has ended. Workers take turns, which keeps the order.
func (n *session) nextWithPlace() *delivery {
	n.turn.Lock()
	defer n.turn.Unlock()
	d := n.next()
	if d != nil && !d.Resume() {
		n.settle(d, blameless)
		return nil
	}
	return d
}

// next returns the next delivery that is for the router, decoded, or nil if the intake has ended. The caller holds the turn.
func (n *session) next() *delivery {
	for n.intake.Err() == nil {
		raw, open := n.receive()
		if !open {
			return nil // The intake has ended, or lose will end it.
		}
		n.acks.track(raw.DeliveryTag)
		if !n.receivedAny.Load() {
			n.receivedAny.Store(true)
		}
		if n.Queue.IsStream() && !n.offsets.open(&raw) || n.suspects != nil && n.suspects.detain(raw) {
			n.acks.ack(raw.DeliveryTag)
			continue
		}
		d := n.newDelivery(raw)
		d.Decode(n.Marshaler)
		return d
	}
	return nil
}

func (n *session) receive() (raw amqp.Delivery, open bool) {
	select {
	case raw, open = <-n.deliveries:
	case <-n.intake.Done():
	}
	return raw, open
}

// handle takes a delivery that has its place to the broker's verdict. It reports whether its worker has been replaced.
func (n *session) handle(d *delivery) (replaced bool) {
	for {
		v := n.deliver(d)
		// Back at the head of the queue, it would be the only probe for as long as it is requeued.
		if v == requeue && n.takesOnlyProbes() && d.GiveWay(n.intake, time.Time{}) {
			v = ack
		}
		if v != again {
			n.settle(d, v)
			return d.finish()
		}
		d = d.redelivery()
		if !d.Resume() {
			n.settle(d, blameless)
			return d.finish()
		}
	}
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

// deliver hands d to the router, and returns what to do with it.
func (n *session) deliver(d *delivery) verdict {
	acked := n.dispatch(d) && d.await()
	switch {
	case acked && d.Fault != nil && !d.awaitBegin():
		// Only a handler without the middleware acks a stand-in that it has not seen.
		n.Logger.Error("Message requeued", d.NoMiddleware(), nil)
	case acked && d.rejects():
		return reject
	case acked:
		return ack
	}
	return n.afterNack(d)
}

func (n *session) dispatch(d *delivery) bool {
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
	n.active.add(d)
	select {
	case n.out <- d.Message:
		return true
	case <-d.Stopping:
		return false
	}
}

// afterNack gives a failure that the pipeline has not seen, such as outer middleware's, the same care as its own:
// a pause, and a requeue that neither uses up the delivery limit nor breaks the order.
func (n *session) afterNack(d *delivery) verdict {
	pause := d.OwedPause()
	if n.Queue.RetriesInPlace() {
		pause = max(pause, n.Pipeline.RequeuePause())
	}
	switch {
	case flow.Closed(d.Stopping):
		return blameless
	case pause == 0:
		return requeue
	}
	d.Idle()
	if !flow.Sleep(pause, d.Stopping) {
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
		// Returned now, it would only be delivered to this consumer again.
		n.mu.Lock()
		defer n.mu.Unlock()
		n.unhandled = append(n.unhandled, d.Raw)
	}
}
