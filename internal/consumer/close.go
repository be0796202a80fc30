package consumer

import (
	"context"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
)

const (
	// emptyAfter is how long the broker has to send nothing for the queue to count as empty.
	emptyAfter = 100 * time.Millisecond
	// ackPatience is how long a queue that is not empty gets to take the last acks.
	ackPatience = 2 * time.Second
	// returnPatience is how long a queue gets to notice that a consumer has gone.
	returnPatience = 500 * time.Millisecond
)

// close sends the last acks, and gives everything else back to the queue.
//
// Closing the channel returns its messages in order. Cancelling the consumer
// first, or nacking, may not on a quorum queue, so each needs a reason.
func (n *session) close() {
	n.fail(errStopping, false)
	_ = n.link.Bounded(func() error {
		n.acks.flush()
		leftovers := n.leftovers()
		if n.Queue.RetriesInPlace() {
			return n.channel.Close()
		}
		nearLimit := slices.DeleteFunc(leftovers, func(d amqp.Delivery) bool { return !n.Queue.NearLimit(d.Headers) })
		// From this version on, a nack does not count toward the delivery limit.
		nackIsFree := n.link.AtLeast(4, 3)
		// A closed channel forgets the acks that a quorum queue has not taken yet. A cancel waits for them.
		if (len(nearLimit) > 0 || nackIsFree || n.mayHaveAcksPending()) && n.channel.Cancel(n.tag, false) == nil {
			n.renew(nearLimit)
			if nackIsFree {
				_ = n.channel.Nack(0, true, true)
			}
		}
		return n.channel.Close()
	})
}

// closeForSuccessor is close, but also waits until the queue has its messages back, so that the next session gets them first.
// A quorum queue learns of a closed channel only afterwards.
func (n *session) closeForSuccessor(ctx context.Context) {
	before, err := n.count(ctx)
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

// count returns how many messages are ready in the queue, and how many consumers it has.
func (s *Subscription) count(ctx context.Context) (amqp.Queue, error) {
	counts := make(chan amqp.Queue, 1)
	if err := s.connection.Do(ctx, func(channel *amqp.Channel) error {
		queue, err := channel.QueueDeclarePassive(s.Queue.Queue, false, false, false, false, nil)
		counts <- queue
		return err
	}); err != nil {
		return amqp.Queue{}, err
	}
	return <-counts, nil
}

// mayHaveAcksPending is false once the prefetch is full again, which shows that the queue has taken every ack.
func (n *session) mayHaveAcksPending() bool {
	return n.receivedAny.Load() && n.acks.unsettled() < n.prefetch
}

// queueIsBehind tells a queue that is slow to take acks, as on a busy disk, from one that has nothing to send.
func (n *session) queueIsBehind(ctx context.Context) bool {
	// A stream counts the messages that were read, too.
	if !n.mayHaveAcksPending() || n.Queue.IsStream() {
		return false
	}
	queue, err := n.count(ctx)
	return err == nil && queue.Messages > 0
}

// leftovers returns the deliveries that were prefetched or interrupted, once they fill the prefetch or the queue is empty.
func (n *session) leftovers() []amqp.Delivery {
	ctx, cancel := context.WithTimeout(context.Background(), ackPatience)
	defer cancel()
	n.mu.Lock()
	leftovers := slices.Clone(n.unhandled)
	n.mu.Unlock()
	for n.acks.unsettled() < n.prefetch {
		select {
		case delivery, ok := <-n.deliveries:
			if !ok {
				return leftovers
			}
			n.acks.track(delivery.DeliveryTag)
			leftovers = append(leftovers, delivery)
		case <-time.After(emptyAfter):
			if !n.queueIsBehind(ctx) {
				return leftovers
			}
		}
	}
	return leftovers
}

// renew replaces with fresh copies the messages that restarts have brought near a quorum queue's delivery limit.
func (n *session) renew(nearLimit []amqp.Delivery) {
	defer n.acks.flush()
	for _, raw := range nearLimit {
		if n.undispatched(raw).Renew(context.Background()) != nil {
			return
		}
		n.acks.ack(raw.DeliveryTag)
	}
}
