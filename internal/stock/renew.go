package stock

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/pipeline"
)

const (
	// renewFor stays short of the router's close timeout, since the router waits for the subscriber.
	renewFor = 10 * time.Second
	// emptyAfter is how long the broker has to send nothing for the queue to count as empty.
	emptyAfter = 500 * time.Millisecond
)

// returnEstimate is how often the messages at the head of a queue have been returned, going by the latest arrival and the restarts since.
type returnEstimate struct{ count atomic.Int64 }

func (e *returnEstimate) noteArrival(headers amqp.Table) {
	e.count.Store(int64(header.Count(headers[header.DeliveryCount])))
}

// noteSubscribe keeps the start that follows from counting as a restart.
func (e *returnEstimate) noteSubscribe() { e.count.Store(-1) }

func (e *returnEstimate) noteRestart() (returns int) { return int(e.count.Add(1)) }

// giveUp keeps the estimate low until the next arrival.
func (e *returnEstimate) giveUp() { e.count.Store(math.MinInt32) }

// renewBeforeRestart guards a quorum queue's delivery limit from a subscriber whose context has ended.
//
// That subscriber chooses at random between stopping and consuming again, as often as it takes. Each such consumer is
// cancelled at once, so every prefetched message is returned once more, and none reaches the pipeline to be renewed.
func (s *source) renewBeforeRestart(u *subscription, channel *amqp.Channel) {
	if !u.queue.IsDueEarly(u.returns.noteRestart()) {
		return
	}
	// With the subscriber's own arguments, this consumer is refused where that one is, and the subscriber logs the refusal.
	consume := s.AMQP.Consume
	const tag = "spillway-renewal"
	_ = channel.Qos(1, 0, false) // If this fails, so does Consume.
	deliveries, err := channel.Consume(u.queue.Queue, tag, false, consume.Exclusive, false, false, consume.Arguments)
	if err != nil {
		u.returns.giveUp()
		return
	}
	ctx, cancel := context.WithTimeout(s.Open, renewFor)
	defer cancel()
	if err := renewReturned(ctx, u.queue, deliveries, func() error { return channel.Cancel(tag, false) }); err != nil {
		// Each further try would return a message once more.
		u.returns.giveUp()
		s.Logger.Error("Messages that restarts have returned cannot be renewed, and may reach the queue's delivery limit", err,
			watermill.LogFields{"queue": u.queue.Queue})
	}
}

// renewReturned renews the returned messages, which are at the head of the queue, and the first that follows them.
// To give that one back would count as a return.
func renewReturned(ctx context.Context, q *pipeline.Queue, deliveries <-chan amqp.Delivery, cancelConsumer func() error) error {
	for first, last := true, false; !last; first = false {
		var raw amqp.Delivery
		select {
		case delivery, ok := <-deliveries:
			if !ok {
				return amqp.ErrClosed
			}
			raw = delivery
		case <-time.After(emptyAfter):
			return nil
		}
		if last = header.Count(raw.Headers[header.DeliveryCount]) == 0; last {
			// With no returned message ahead of it, this may be a classic queue, which is best left in order.
			if err := cancelConsumer(); err != nil || first {
				return err
			}
		}
		d := pipeline.Delivery{Raw: raw, Queue: q}
		if err := d.Renew(ctx); err != nil {
			return err
		}
		if err := raw.Ack(false); err != nil {
			return err
		}
	}
	return nil
}
