package consumer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// emptyAfter is how long the broker has to send nothing for the queue to count as empty.
	emptyAfter = 100 * time.Millisecond
	// ackPatience is how long a queue that is not empty gets to take the last acks.
	ackPatience = 2 * time.Second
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
		if n.keepsOrder() {
			if n.gatherReturns(leftovers); n.forwarded && n.isQuorum() && n.mayHaveAcksPending() {
				n.awaitAcks()
			}
			return n.channel.Close()
		}
		anyNearLimit := slices.ContainsFunc(leftovers, func(raw amqp.Delivery) bool { return n.isNearLimit(&raw) })
		// From this version on, a nack does not count toward the delivery limit.
		// But it needs the cancel first, at which the successor of a single active consumer would overtake the leftovers.
		nackIsFree := n.link.AtLeast(4, 3) && !n.Queue.HasSingleActiveConsumer()
		// A closed channel forgets the acks that a quorum queue has not taken yet. A cancel waits for them.
		if (anyNearLimit || nackIsFree || n.mayHaveAcksPending()) && n.cancelConsumer() == nil {
			n.renew(leftovers, n.isNearLimit)
			if nackIsFree {
				_ = n.channel.Nack(0, true, true)
			}
		}
		return n.channel.Close()
	})
}

// awaitAcks makes a quorum queue with a single active consumer take the last acks, which a closed channel would forget.
//
// Cancelling the consumer does that too, but the broker then returns the deliveries that are on their way, ahead of the earlier ones.
// A standby comes and goes by the same path as the acks, and gets no delivery.
func (n *session) awaitAcks() {
	standby := n.tag + ".standby"
	if _, err := n.channel.Consume(n.name, standby, false, false, false, false, n.Consume.Arguments); err == nil {
		_ = n.channel.Cancel(standby, false)
	}
}

// count returns how many messages are ready in the queue, and how many consumers it has.
func (f *feed) count(ctx context.Context) (amqp.Queue, error) {
	return f.connection.Count(ctx, f.name)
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
	// This session's consumer counts, so an answer with none stands in for that of a slow leader.
	return err == nil && (queue.Messages > 0 || queue.Consumers == 0)
}

// leftovers returns the deliveries that were prefetched or interrupted, once they fill the prefetch or the queue is empty.
func (n *session) leftovers() []amqp.Delivery {
	patience, mayReorder := ackPatience, n.Queue.Ordered && n.isQuorum()
	if mayReorder {
		patience = max(patience, n.connection.Timeout()/2)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for more, wasBehind := true, false; more && n.acks.unsettled() < n.prefetch; {
		select {
		case raw, open := <-n.deliveries:
			if more, wasBehind = open, false; open {
				n.acks.track(raw.DeliveryTag)
				n.keep(raw)
			}
		case <-time.After(emptyAfter):
			if more = n.queueIsBehind(ctx); !more && wasBehind && ctx.Err() != nil && mayReorder {
				n.Logger.Error("Messages may go back to the queue out of order", fmt.Errorf("it has not taken the last acks in %s", patience), nil)
			}
			wasBehind = more
		}
	}
	return n.takeUnhandled()
}

func (n *session) keep(raw amqp.Delivery) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.unhandled = append(n.unhandled, raw)
}

// takeUnhandled returns them in their order of delivery.
func (n *session) takeUnhandled() (unhandled []amqp.Delivery) {
	n.mu.Lock()
	defer n.mu.Unlock()
	unhandled, n.unhandled = n.unhandled, nil
	slices.SortFunc(unhandled, func(a, b amqp.Delivery) int { return cmp.Compare(a.DeliveryTag, b.DeliveryTag) })
	return unhandled
}

// isNearLimit reports whether restarts have brought a message near a quorum queue's delivery limit.
func (n *session) isNearLimit(raw *amqp.Delivery) bool { return n.Queue.NearLimit(raw.Headers) }

// renew replaces with fresh copies the messages that need it, and returns the others, and those for which that has failed.
func (n *session) renew(unhandled []amqp.Delivery, needs func(*amqp.Delivery) bool) (rest []amqp.Delivery) {
	defer n.acks.flush()
	due := slices.DeleteFunc(slices.Clone(unhandled), func(raw amqp.Delivery) bool { return !needs(&raw) })
	n.Queue.RenewAll(context.Background(), due, n.acks.ack)
	return slices.DeleteFunc(unhandled, func(raw amqp.Delivery) bool { return !n.acks.isOpen(raw.DeliveryTag) })
}
