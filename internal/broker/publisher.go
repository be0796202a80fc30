package broker

import (
	"context"
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/wire"
)

// Why a publish failed, where the broker answered.
var (
	ErrUnroutable = errors.New("no queue is bound to receive it")
	ErrRefused    = errors.New("the broker refused it (is the queue full?)")
)

// Target is where a message is published.
type Target struct {
	Exchange, RoutingKey string
}

func (t Target) String() string {
	if t.Exchange == "" {
		return fmt.Sprintf("queue %q", t.RoutingKey)
	}
	return fmt.Sprintf("exchange %q with key %q", t.Exchange, t.RoutingKey)
}

// Publisher publishes mandatory messages and waits for their confirms.
// It is safe for concurrent use, and publishes do not wait for each other's confirms.
type Publisher struct {
	connection *Connection

	mu sync.Mutex
	// A missing exchange closes the channel and fails every confirm on it, so each exchange has its own.
	lanes map[string]*lane
}

// NewPublisher returns a Publisher on a connection that should serve nothing else:
// a memory alarm stalls everything on a connection that publishes, acks included.
func NewPublisher(connection *Connection) *Publisher {
	return &Publisher{connection: connection, lanes: map[string]*lane{}}
}

// Publish returns nil once the broker has confirmed that msg is in a queue.
// Cancelling ctx stops a message that has not left yet; one that has is seen through, up to the timeout.
func (p *Publisher) Publish(ctx context.Context, to Target, msg amqp.Publishing) error {
	return p.Send(ctx, to, msg)()
}

// Send is Publish in two steps, for a caller that keeps several messages in flight and in order.
// The caller must call confirmed once, and have no more than MaxInFlight outstanding.
func (p *Publisher) Send(ctx context.Context, to Target, msg amqp.Publishing) (confirmed func() error) {
	sent, err := p.send(ctx, to, msg)
	return func() error {
		if err == nil {
			err = sent.confirmed()
		}
		if err != nil {
			return fmt.Errorf("cannot publish to %s: %w", to, err)
		}
		return nil
	}
}

func (p *Publisher) send(ctx context.Context, to Target, msg amqp.Publishing) (*flight, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	link, err := p.connection.Link(ctx)
	if err != nil {
		return nil, err
	}
	if size, limit := wire.FrameSize(msg), p.connection.FrameSize(); size > limit {
		return nil, fmt.Errorf("its headers take %d bytes, and a frame holds %d", size, limit)
	}
	lane, err := p.lane(link, to.Exchange)
	if err != nil {
		return nil, err
	}
	return lane.send(ctx, to, msg)
}

func (p *Publisher) lane(link *Link, exchange string) (*lane, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if lane := p.lanes[exchange]; lane != nil && lane.link == link && !lane.channel.IsClosed() {
		return lane, nil
	}
	lane, err := openLane(link)
	if err == nil {
		p.lanes[exchange] = lane
	}
	return lane, err
}

// IsRefusal reports whether err is the broker's answer, which asking again
// is unlikely to change, and not a timeout or a lost connection.
func IsRefusal(err error) bool {
	return errors.Is(err, ErrRefused) || errors.Is(err, ErrUnroutable) ||
		HasCode(err, amqp.AccessRefused) || HasCode(err, amqp.NotFound) || HasCode(err, amqp.PreconditionFailed)
}
