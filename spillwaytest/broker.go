package spillwaytest

import (
	"context"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/bridge"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/mover"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/topology"
)

// frameSize is RabbitMQ's default.
const frameSize = 128 << 10

// broker stands in for RabbitMQ with one message in it. It is the router's subscriber and the pipeline's mover.
type broker struct {
	queue   *pipeline.Queue
	orderBy func(*message.Message) string
	clock   *clock

	messages      chan *message.Message
	closeMessages func()
	returned      chan struct{}
	// next is the delivery to come, if there is one. Deliveries take turns, so it needs no lock.
	next *amqp091.Delivery
}

func newBroker(subscription bridge.Subscription, clock *clock) *broker {
	b := &broker{orderBy: subscription.OrderBy, clock: clock, messages: make(chan *message.Message), returned: make(chan struct{})}
	b.closeMessages = sync.OnceFunc(func() { close(b.messages) })
	b.queue = pipeline.NewQueue(subscription.Plan, b, watermill.NopLogger{})
	return b
}

func (b *broker) Subscribe(context.Context, string) (<-chan *message.Message, error) {
	return b.messages, nil
}

func (b *broker) Close() error {
	b.closeMessages()
	return nil
}

// deliverUntilAcked returns when neither msg nor a copy of it is left to deliver, or with the cause if ctx ends first.
func (b *broker) deliverUntilAcked(ctx context.Context, msg *message.Message) error {
	published, _ := amqp.DefaultMarshaler{}.Marshal(msg) // It cannot fail.
	b.enqueue(b.queue.Home(), published)
	for b.next != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		raw := *b.next
		b.next = nil
		if !b.deliver(ctx, raw) {
			raw.Redelivered = true
			b.next = &raw
		}
	}
	return nil
}

func (b *broker) deliver(ctx context.Context, raw amqp091.Delivery) (acked bool) {
	// The pipeline would take a deadline for that of each attempt.
	live, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()

	d := &pipeline.Delivery{Raw: raw, Queue: b.queue, OnOwnChannel: true, Stopping: ctx.Done(), Capacity: 1}
	d.Decode(amqp.DefaultMarshaler{})
	if b.orderBy != nil {
		d.Key(b.orderBy, amqp.DefaultMarshaler{})
	}
	d.Attach(live)

	b.messages <- d.Message
	<-b.returned
	select {
	case <-d.Message.Acked():
	case <-d.Message.Nacked():
	}
	return flow.Closed(d.Message.Acked())
}

// Move takes every copy. One that would come back to the work queue is the next delivery, after its wait.
func (b *broker) Move(_ context.Context, c mover.Copy) (dropped string, _ error) {
	_, copied, dropped, err := c.Build(frameSize)
	if err == nil && c.To.Work != "" {
		b.enqueue(c.To, copied)
	}
	return dropped, err
}

func (b *broker) enqueue(to topology.Endpoint, msg amqp091.Publishing) {
	b.clock.advance(topology.DelayOf(to.Queue, to.Work))
	b.next = &amqp091.Delivery{RoutingKey: to.Work, Headers: msg.Headers, DeliveryMode: msg.DeliveryMode, Body: msg.Body}
}

// noteReturn goes around the pipeline's middleware, which can return after the message's ack.
func (b *broker) noteReturn(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		defer func() { b.returned <- struct{}{} }()
		return h(msg)
	}
}
