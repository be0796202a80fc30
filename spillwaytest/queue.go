package spillwaytest

import (
	"context"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/bridge"
	"github.com/spillway/spillway/internal/mover"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/internal/topology"
)

// frameSize is RabbitMQ's default.
const frameSize = 128 << 10

// queue is a work queue with its one consumer.
type queue struct {
	bridge.Subscription
	broker     *broker
	topic      string
	inPipeline *pipeline.Queue
	source     *scheduler.Source
	out        chan *message.Message

	// The rest is under the broker's lock. waiting is what is in wait queues.
	ready   []amqp091.Delivery
	unacked []*delivery
	waiting []*amqp091.Delivery
	holds   map[string]*hold
}

// parkedCopy is a message in a parking queue.
type parkedCopy struct {
	Parked
	from *queue
	raw  amqp091.Delivery
}

// deliver fills the prefetch. It is called with the broker's lock.
func (q *queue) deliver() {
	for len(q.ready) > 0 && len(q.unacked) < q.Prefetch && q.broker.ctx.Err() == nil {
		d := q.newDelivery(q.ready[0])
		if q.ready = q.ready[1:]; q.putAside(d) {
			continue
		}
		q.broker.carriers.Add(1)
		if q.unacked = append(q.unacked, d); !q.source.Arrive(&d.job) {
			q.broker.carriers.Done()
		}
	}
}

func (q *queue) forget(d *delivery) {
	q.unacked = slices.DeleteFunc(q.unacked, func(other *delivery) bool { return other == d })
}

// Move takes every copy. One that is for the work queue gets there after its wait.
func (q *queue) Move(_ context.Context, c mover.Copy) (dropped string, _ error) {
	_, copied, dropped, err := c.Build(frameSize)
	if err != nil {
		return "", err
	}
	raw := &amqp091.Delivery{RoutingKey: q.Plan.Queue, Headers: copied.Headers, Body: copied.Body}
	b := q.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	switch wait := topology.DelayOf(c.To.Queue, c.To.Work); {
	case c.To.Work == "":
		i := slices.IndexFunc(q.unacked, func(d *delivery) bool { return &d.Raw == c.Of })
		q.unacked[i].parkedAs = raw
	case wait == 0:
		q.ready = append(q.ready, *raw)
	default:
		q.waiting = append(q.waiting, raw)
		b.clock.AfterFunc(wait, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			q.waiting = slices.DeleteFunc(q.waiting, func(other *amqp091.Delivery) bool { return other == raw })
			q.ready = append(q.ready, *raw)
			q.deliver()
		})
	}
	return dropped, nil
}

// pending returns all that is neither handled nor parked, but for the followers of held keys.
func (q *queue) pending() (all []amqp091.Delivery) {
	for _, d := range q.unacked {
		all = append(all, d.Raw)
	}
	all = append(all, q.ready...)
	for _, raw := range q.waiting {
		all = append(all, *raw)
	}
	return all
}
