// Package mover makes the confirmed copies with which a message is parked, delayed or sent to the tail of its queue.
package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/internal/wire"
)

// ErrNoRoom is the error of a Copy that must be whole, and does not fit in a frame.
var ErrNoRoom = errors.New("its headers leave no room for a retry count")

// Copy describes one copy of a delivery.
type Copy struct {
	Of *amqp.Delivery
	To topology.Endpoint
	// Edit, if set, changes the copy's headers.
	Edit func(amqp.Table)
	// Priority, unless it is 0, replaces the copy's.
	Priority uint8
	// Whole refuses to leave out any of the message's own headers.
	Whole bool
	// Sent, if set, is called once the copy has its place among the publishes, and only the confirm is awaited.
	Sent func()
}

// Build returns what to publish and where, and the names of any headers that did not fit in a frame of this size.
func (c Copy) Build(frameSize int) (to broker.Target, msg amqp.Publishing, dropped string, _ error) {
	msg, whole := wire.Copy(*c.Of, frameSize, c.Edit)
	if !whole {
		if c.Whole {
			return to, msg, "", ErrNoRoom
		}
		dropped = header.String(msg.Headers[header.Dropped])
	}
	msg.Priority = cmp.Or(c.Priority, msg.Priority)
	to = c.To.Target
	if c.To.Keyed {
		to.RoutingKey = wire.RoutingKey(c.Of, c.To.Work, c.To.Work+topology.SideSuffix)
	}
	return to, msg, dropped, nil
}

// Mover publishes copies. It is safe for concurrent use.
type Mover struct {
	connection *broker.Connection
	publisher  *broker.Publisher
	declarer   *topology.Declarer
}

// New returns a Mover on a connection that serves nothing else.
func New(connection *broker.Connection, declarer *topology.Declarer) *Mover {
	return &Mover{connection: connection, publisher: broker.NewPublisher(connection), declarer: declarer}
}

// Move returns once the copy is in a queue. Where it can help, it repairs the way there and tries once more.
func (m *Mover) Move(ctx context.Context, c Copy) (dropped string, _ error) {
	to, msg, dropped, err := c.Build(m.connection.FrameSize())
	if err != nil {
		return "", err
	}
	if err := m.send(ctx, c.To, to, msg, c.Sent); err != nil {
		return "", err
	}
	return dropped, nil
}

// Forward is Move for a [wire.Forward] copy. To keep the order, wait for one before the next, or use a [Line].
// sent is as in [Copy].
func (m *Mover) Forward(ctx context.Context, d *amqp.Delivery, to topology.Endpoint, sent func()) error {
	return m.send(ctx, to, to.Target, wire.Forward(d, m.connection.FrameSize()), sent)
}

// Publish is Move for a message of Spillway's own.
func (m *Mover) Publish(ctx context.Context, to topology.Endpoint, msg amqp.Publishing) error {
	return m.send(ctx, to, to.Target, msg, nil)
}

func (m *Mover) send(ctx context.Context, e topology.Endpoint, to broker.Target, msg amqp.Publishing, sent func()) (err error) {
	// A queue that this user may not declare can still be there.
	declareErr := m.declarer.Ensure(ctx, e)
	if errors.Is(declareErr, topology.ErrUnfit) {
		return broker.Mark(declareErr, broker.ErrRefused)
	}

	started := time.Now()
	confirmed := m.publisher.Send(ctx, to, msg)
	if sent != nil {
		sent()
	}
	switch err = confirmed(); {
	case errors.Is(err, broker.ErrUnroutable), broker.HasCode(err, amqp.NotFound):
		if e.Queue == "" {
			return err
		}
		if declareErr == nil {
			declareErr = m.declarer.Repair(ctx, started)
		}
	case err == nil, broker.IsRefusal(err), errors.Is(err, broker.ErrTimeout):
		return err
	}

	err = m.publisher.Publish(ctx, to, msg)
	if errors.Is(err, broker.ErrUnroutable) && declareErr == nil && m.declarer.BindSpare(ctx, e) == nil {
		err = m.publisher.Publish(ctx, to, msg)
	}
	if err != nil && declareErr != nil {
		return fmt.Errorf("%w; %w", err, declareErr)
	}
	return err
}

// Health returns an error if copies cannot be published now.
func (m *Mover) Health() error {
	if err := m.connection.Health(); err != nil {
		return fmt.Errorf("cannot park or delay messages: %w", err)
	}
	return nil
}
