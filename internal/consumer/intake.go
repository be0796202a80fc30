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
	n.busy.Go(n.watchConsumers)
	n.busy.Go(n.watchStarvation)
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
		if n.busy.Wait(); n.ownsHolds() {
			n.holds.line.Close()
		}
	})
	return context.Cause(n.intake)
}

func (n *session) ownsHolds() bool { return n.holds != nil && n.release == nil }

func (n *session) read() {
	if n.ownsHolds() {
		if err := n.holds.load(); err != nil && n.intake.Err() == nil {
			n.lose(err)
		}
	}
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
	n.checkReturnOrder(raw)
	token, isMarker := wire.MarkerToken(raw)
	switch {
	case n.reader != nil:
		n.forward(raw)
		return
	case isMarker && n.yield != nil:
		n.answerMarker(raw, token)
		return
	}
	d := n.newDelivery(raw)
	d.noteArrival()
	d.job.Carrier = d
	if isMarker && n.release != nil {
		d.marker = token
	} else {
		d.examine()
	}
	switch {
	case n.Queue.IsStream() && !n.offsets.open(raw), n.suspects != nil && n.suspects.detain(&d.Raw):
		n.acks.ack(raw.DeliveryTag)
	case n.release != nil:
		d.job.Key = n.release.key.digest
		n.admit(d)
	case n.holds != nil:
		n.holds.route(d)
	default:
		n.admit(d)
	}
}

// examine finds out what the scheduler needs to know of a message. One that has no key to find is decoded only when its turn comes.
func (d *delivery) examine() {
	n := d.session
	// Each deploy sends a partition's prefetch back, which would then crawl. A message that kills will come back again.
	mayHaveKilled := d.Raw.Redelivered && (!n.forwarded || returnsOf(&d.Raw) != 1)
	if n.forwarded {
		var err error
		if d.Raw, err = wire.Arrived(d.Raw); err != nil {
			d.Fault = flow.Fault{Kind: recoverer.Undecodable, Err: err}
		}
	}
	if n.OrderBy == nil {
		return
	}
	d.Decode(n.Marshaler)
	key := d.Key(n.OrderBy, n.Marshaler)
	if key == "" {
		n.noteMissingKey(d)
	}
	if n.holds == nil {
		d.job.Key = key
		return
	}
	d.identify(key)
	d.job.Suspect = n.CrashLimit > 0 && n.Queue.HoldKeys > 0 && (mayHaveKilled || n.holds.onTrial[d.RawID()])
}

func (n *session) admit(d *delivery) {
	if n.busy.Add(1); !n.source.Arrive(&d.job) {
		n.giveBack(d.Raw)
		n.busy.Done()
	}
}
