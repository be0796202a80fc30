package consumer

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/recoverer"
)

// consume brings deliveries to the scheduler until the intake ends, and returns why it did.
// The session's idle is closed once all of them have left the scheduler.
func (n *session) consume() error {
	reading := make(chan struct{})
	go func() {
		defer close(reading)
		n.read()
	}()
	if n.suspects != nil {
		n.busy.Go(n.suspects.run)
	}
	n.awaitResize()
	for _, job := range n.source.Stop() {
		if d, ok := job.Carrier.(*delivery); ok {
			n.giveBack(d.Raw)
			n.busy.Done()
		}
	}
	<-reading
	n.running.Go(func() {
		defer close(n.idle)
		n.busy.Wait()
	})
	return context.Cause(n.intake)
}

func (n *session) read() {
	for n.intake.Err() == nil {
		select {
		case raw, open := <-n.deliveries:
			if !open {
				return // lose will end the intake.
			}
			n.take(&raw)
		case <-n.intake.Done():
		}
	}
}

func (n *session) take(raw *amqp.Delivery) {
	n.acks.track(raw.DeliveryTag)
	if !n.receivedAny.Load() {
		n.receivedAny.Store(true)
	}
	if n.Queue.IsStream() && !n.offsets.open(raw) || n.suspects != nil && n.suspects.detain(raw) {
		n.acks.ack(raw.DeliveryTag)
		return
	}
	if token, isMarker := wire.MarkerToken(raw); isMarker && n.forwarded {
		n.onMarker(token)
		n.acks.ack(raw.DeliveryTag)
		return
	}
	d := n.newDelivery(raw)
	d.job.Carrier = d
	if n.forwarded {
		var err error
		if d.Raw, err = wire.Arrived(*raw); err != nil {
			d.Fault = flow.Fault{Kind: recoverer.Undecodable, Err: err}
		}
	}
	if n.OrderBy != nil {
		d.Decode(n.Marshaler)
		d.job.Key = d.Key(n.OrderBy, n.Marshaler)
	}
	if n.busy.Add(1); !n.source.Arrive(&d.job) {
		n.giveBack(*raw)
		n.busy.Done()
	}
}
