package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/header"
)

// gatherBatches are the prefetches with which a session takes a queue's earlier returns. The first shows whether there are any.
// They are few, because RabbitMQ 3 shuffles the messages of a channel with many consumers.
var gatherBatches = []int{1, 16, 128, 1024, 8192, 65535, 65535, 65535}

var errReturnsLeft = errors.New("a quorum queue puts returned messages behind those that it got back earlier, " +
	"as after a lower prefetch or a look at the queue, and these were too many to take and return together")

// returnsOf counts how often a quorum queue has got a message back.
func returnsOf(raw *amqp.Delivery) int {
	if !raw.Redelivered {
		return 0
	}
	return header.Count(raw.Headers[header.DeliveryCount])
}

// gatherReturns comes before a session closes its channel on these messages.
//
// A quorum queue puts returned messages behind those that were returned earlier and not delivered again.
// So the order holds only if the channel has all of those. They are taken without being kept in memory.
func (n *session) gatherReturns(leftovers []amqp.Delivery) {
	isFresh := func(raw amqp.Delivery) bool { return returnsOf(&raw) == 0 }
	if len(leftovers) == 0 || slices.ContainsFunc(leftovers, isFresh) || n.acks.unsettled() < n.prefetch || n.channel.IsClosed() {
		return
	}
	// Looking for more takes a message beyond the prefetch. The next consumer then leaves a returned message in the queue, and its crash would reorder.
	// A partition changes hands too often to look without a sign of more.
	if n.yield != nil && leftovers[len(leftovers)-1].DeliveryTag <= uint64(n.prefetch) {
		return
	}
	// A standby would start as soon as this consumer is cancelled, ahead of its messages. A held key's queue can have one too.
	if n.release != nil || n.Queue.HasSingleActiveConsumer() && !n.isLocked() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), n.connection.Timeout()/2)
	defer cancel()
	if err := n.gather(ctx); err != nil {
		n.Logger.Error("Messages go back to the queue out of order", err, nil)
	}
}

func (n *session) gather(ctx context.Context) error {
	cancelConsumer := n.cancelConsumer
	for i, size := range gatherBatches {
		queue, err := n.count(ctx)
		// This session's consumers count, so an answer with none is not the queue's own.
		for err == nil && queue.Consumers == 0 {
			if !flow.Sleep(emptyAfter, ctx.Done()) {
				return errors.New("the queue's leader does not say whether it has messages that it got back earlier")
			}
			queue, err = n.count(ctx)
		}
		if err != nil || queue.Messages == 0 {
			return err
		}
		// The broker returns a channel's messages in the order of their consumers' tags.
		size, tag := min(size, queue.Messages), fmt.Sprint(n.tag, ".", i)
		if err := n.channel.Qos(size, 0, false); err != nil {
			return err
		}
		batch, err := n.channel.Consume(n.name, tag, false, false, false, false, n.Consume.Arguments)
		if err == nil {
			err = cancelConsumer()
		}
		if err != nil {
			return err
		}
		cancelConsumer = func() error { return n.channel.Cancel(tag, false) }
		if done, err := awaitFresh(ctx, batch, size); done || err != nil {
			return err
		}
	}
	return errReturnsLeft
}

// awaitFresh reports whether the batch reaches beyond the returned messages.
func awaitFresh(ctx context.Context, batch <-chan amqp.Delivery, size int) (bool, error) {
	for range size {
		select {
		case raw, open := <-batch:
			if !open || returnsOf(&raw) == 0 {
				return true, nil
			}
		case <-time.After(ackPatience):
			return true, nil // The rest has expired.
		case <-ctx.Done():
			return false, errReturnsLeft
		}
	}
	return false, nil
}
