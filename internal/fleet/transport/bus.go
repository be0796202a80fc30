// Package transport carries a fleet's messages through the broker: to its streams, and to the inboxes of replicas and operators.
package transport

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
)

// Everyone is the routing key of every replica's inbox.
const Everyone = "all"

// To returns the routing key of one replica's inbox, or of that for the answers to one question.
func To(id string) string { return "to." + id }

var errCancelled = errors.New("the broker cancelled the consumer (was its queue deleted?)")

// Bus is one process's way to a fleet. It dials when it is first used, and is safe for concurrent use.
type Bus struct {
	prefix  string
	timeout time.Duration
	// A memory alarm stalls a connection that publishes, and orders must be read during one.
	listening, sending *broker.Connection
	publisher          *broker.Publisher
}

// New returns a Bus to the fleet with this prefix.
func New(dial broker.Config, prefix string) *Bus {
	b := &Bus{
		prefix: Exchange(prefix), timeout: dial.Timeout,
		listening: broker.NewConnection(dial, "fleet listener"), sending: broker.NewConnection(dial, "fleet sender"),
	}
	b.publisher = broker.NewPublisher(b.sending)
	return b
}

// Close disconnects.
func (b *Bus) Close() {
	b.sending.Close()
	b.listening.Close()
}

// Send publishes a message under a routing key, and does not wait. The function that it returns waits for the confirm.
func (b *Bus) Send(ctx context.Context, key string, m Message) (confirmed func() error) {
	publishing, err := Encode(m)
	if err != nil {
		return func() error { return err }
	}
	return b.publisher.Send(ctx, broker.Target{Exchange: b.prefix, RoutingKey: key}, publishing)
}

// Append adds a message to a stream, and waits until the broker has stored it.
func (b *Bus) Append(ctx context.Context, s Stream, m Message) error {
	return b.Send(ctx, string(s), m)()
}

// Feed is a consumer on a channel of its own, which is closed when the context that opened the Feed ends.
type Feed struct {
	Deliveries <-chan amqp.Delivery

	link    *broker.Link
	channel *amqp.Channel
	closed  chan *amqp.Error
}

// Err says why Deliveries has been closed.
func (f *Feed) Err() error {
	select {
	case reason := <-f.closed:
		if reason != nil {
			return reason
		}
		return amqp.ErrClosed
	default:
		return errCancelled
	}
}

func (b *Bus) open(ctx context.Context, consume func(*amqp.Channel) (<-chan amqp.Delivery, error)) (*Feed, error) {
	link, err := b.listening.Link(ctx)
	if err != nil {
		return nil, err
	}
	f := &Feed{link: link}
	if err := link.BoundedBy(ctx, func() (err error) {
		if f.channel, err = link.Channel(); err != nil {
			return err
		}
		f.closed = f.channel.NotifyClose(make(chan *amqp.Error, 1))
		f.Deliveries, err = consume(f.channel)
		context.AfterFunc(ctx, func() { _ = link.Bounded(f.channel.Close) })
		return err
	}); err != nil {
		b.listening.RenewIfRefused(ctx, link, err)
		return nil, err
	}
	return f, nil
}
