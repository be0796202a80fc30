package consumer

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
)

// consume runs a worker for each handler's place until the intake ends, and returns why it did.
func (n *session) consume() error {
	for range n.Concurrency {
		n.running.Go(n.work)
	}
	<-n.intake.Done()
	// The worker whose turn it is may still be taking a delivery.
	n.turn.Lock()
	defer n.turn.Unlock()
	return context.Cause(n.intake)
}

// work sees one delivery after another through to its verdict. It ends with the intake, or when Yield has replaced it.
func (n *session) work() {
	for d := n.next(); d != nil; d = n.next() {
		n.settle(&d.Delivery, d.await(n.abandoned))
		if replaced := d.finish(n.abandoned); replaced {
			return
		}
	}
}

// next hands the next delivery to the router, or returns nil if the intake has ended. Workers take turns, which keeps the order.
func (n *session) next() *Delivery {
	n.turn.Lock()
	defer n.turn.Unlock()
	for n.intake.Err() == nil {
		d, open := new(Delivery), false
		select {
		case d.Delivery, open = <-n.deliveries:
		case <-n.intake.Done():
		}
		if !open {
			return nil // watch ends the intake
		}
		n.acks.track(d.DeliveryTag)
		switch {
		case n.suspects != nil && d.Redelivered && n.suspects.detain(d.Delivery):
			n.acks.ack(d.DeliveryTag)
		case n.occupy():
			d.session = n
			n.dispatch(d)
			return d
		default:
			n.settle(&d.Delivery, blameless)
		}
	}
	return nil
}

// occupy waits for a handler's place, and reports false if the intake ends first.
func (n *session) occupy() bool {
	select {
	case n.slots <- struct{}{}:
	case <-n.intake.Done():
		return false
	}
	if n.CrashLimit != nil && n.CrashLimit.Gate.enter(n.intake, shared) != nil {
		<-n.slots
		return false
	}
	return true
}

func (n *session) vacate() {
	if n.CrashLimit != nil {
		n.CrashLimit.Gate.leave(shared)
	}
	<-n.slots
}

// dispatch hands d to the router, if it can. Either way the caller must await and finish d.
func (n *session) dispatch(d *Delivery) {
	var ctx context.Context
	ctx, d.cancel = context.WithCancel(n.alive)
	d.Stopping = n.intake.Done()
	msg, err := n.Decode(ctx, d)
	if err != nil {
		n.Logger.Error("Message requeued", err, nil)
		return
	}
	select {
	case n.out <- msg:
		d.msg = msg
	case <-d.Stopping:
	}
}

func (n *session) settle(delivery *amqp.Delivery, v verdict) {
	switch v {
	case ack:
		n.acks.ack(delivery.DeliveryTag)
	case reject, requeue:
		n.acks.reject(delivery.DeliveryTag, v == requeue)
	case blameless:
		// Returned now, it would only be delivered to this consumer again.
		n.mu.Lock()
		defer n.mu.Unlock()
		n.unhandled = append(n.unhandled, *delivery)
	}
}
