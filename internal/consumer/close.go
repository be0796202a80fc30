package consumer

import (
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// emptyAfter is how long the broker has to send nothing for the queue to count as empty.
const emptyAfter = 100 * time.Millisecond

// close sends the last acks, and gives everything else back to the queue.
//
// Closing the channel returns its messages in order. Cancelling the consumer
// first, or nacking, may not on a quorum queue, so each needs a reason.
func (n *session) close() {
	n.fail(errStopping)
	_ = n.link.Bounded(func() error {
		n.acks.flush()
		worn := slices.DeleteFunc(n.leftovers(), func(d amqp.Delivery) bool { return !n.NearLimit(d) })
		// From this version on, a nack does not count toward the delivery limit.
		nackIsFree := n.link.AtLeast(4, 3)
		// A channel forgets a burst of acks that a quorum queue has not taken yet. A cancel waits for them.
		mayBurst := n.Concurrency > 1
		if (len(worn) > 0 || nackIsFree || mayBurst) && n.channel.Cancel(n.tag, false) == nil {
			n.renew(worn)
			if nackIsFree {
				_ = n.channel.Nack(0, true, true)
			}
		}
		return n.channel.Close()
	})
}

// leftovers returns the deliveries that were prefetched or interrupted.
// Once they fill the prefetch again, the queue has taken every ack.
func (n *session) leftovers() []amqp.Delivery {
	n.mu.Lock()
	leftovers := slices.Clone(n.unhandled)
	n.mu.Unlock()
	for n.acks.unsettled() < n.Prefetch {
		select {
		case delivery, ok := <-n.deliveries:
			if !ok {
				return leftovers
			}
			n.acks.track(delivery.DeliveryTag)
			leftovers = append(leftovers, delivery)
		case <-time.After(emptyAfter):
			return leftovers
		}
	}
	return leftovers
}

// renew replaces with fresh copies the messages that restarts have brought near a quorum queue's delivery limit.
func (n *session) renew(worn []amqp.Delivery) {
	defer n.acks.flush()
	for _, delivery := range worn {
		if n.ToTail(delivery) != nil {
			return
		}
		n.acks.ack(delivery.DeliveryTag)
	}
}
