package consumer

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
)

const (
	// callPatience is how long the next session waits for this session's calls, so that its channel can be closed first.
	callPatience = time.Second
	// returnPatience is how long a queue gets to notice that a consumer has gone.
	returnPatience = 500 * time.Millisecond
)

// handOver makes way for a session with another prefetch. It reports false if ctx ends first.
func (n *session) handOver(ctx context.Context) bool {
	// On these queues the next session must not get ahead of an unsettled message.
	mayRetire, impatient := !n.keepsOrder(), time.After(callPatience)
	for {
		load := n.source.Load()
		if mayRetire && load.Jobs > 0 && (load.Jobs == load.Kept || impatient == nil) {
			n.retire()
			return true
		}
		select {
		case <-load.Changed:
			continue
		case <-impatient:
			impatient = nil
			continue
		case <-ctx.Done():
			return false
		case <-n.idle:
		case <-n.lost:
		}
		n.closeForSuccessor(ctx)
		return true
	}
}

// closeForSuccessor is close, but also waits until the queue has its messages back, so that the next session gets them first.
// A quorum queue learns of a closed channel only afterwards.
func (n *session) closeForSuccessor(ctx context.Context) {
	before, err := n.count(ctx)
	if n.suspects != nil {
		n.stopAndRenew()
	}
	n.close()
	if n.acks.unsettled() == 0 {
		return
	}
	for deadline := time.Now().Add(returnPatience); err == nil && time.Now().Before(deadline); {
		var now amqp.Queue
		if now, err = n.count(ctx); now.Consumers < before.Consumers || !flow.Sleep(returnPatience/50, ctx.Done()) {
			return
		}
	}
}

// retire leaves the channel open for the messages that a handler still has, which may take hours. All others go back now.
func (n *session) retire() {
	n.retired.Store(true)
	n.stopAndRenew()
	n.running.Go(func() {
		<-n.idle
		n.close()
	})
}

// stopAndRenew cancels the consumer, and renews the messages that it has not used and that a return would harm.
// A retired session returns the rest.
func (n *session) stopAndRenew() {
	_ = n.link.Bounded(func() error {
		if err := n.cancelConsumer(); err != nil {
			return err
		}
		for raw := range n.deliveries {
			n.acks.track(raw.DeliveryTag)
			n.keep(raw)
		}
		n.renewOrReturn(n.takeUnhandled())
		return nil
	})
}

// giveBack is for a message that has not failed. Returned while the consumer is active, it would only be delivered here again.
func (n *session) giveBack(raw amqp.Delivery) {
	if n.keep(raw); n.retired.Load() {
		_ = n.link.Bounded(func() error { n.renewOrReturn(n.takeUnhandled()); return nil })
	}
}

func (n *session) renewOrReturn(unhandled []amqp.Delivery) {
	// Under the crash limit a returned message is a suspect, and a change of prefetch is no crash.
	rest := n.renew(unhandled, func(raw *amqp.Delivery) bool { return n.isNearLimit(raw) || n.suspects != nil && !isSuspect(raw) })
	for _, raw := range rest {
		if n.retired.Load() {
			n.acks.nack(raw.DeliveryTag)
		} else {
			n.keep(raw)
		}
	}
}
