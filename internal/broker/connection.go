// Package broker keeps connections to RabbitMQ and publishes through them with confirms.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// defaultFrameSize is RabbitMQ's. A copy has to suit consumers that negotiated no more than this.
const defaultFrameSize = 128 << 10

// ErrClosed is returned after Close.
var ErrClosed = errors.New("the connection to the broker has been shut down")

// Connection is one connection to a broker, dialled when first needed and again whenever it is found dead.
// It is safe for concurrent use.
type Connection struct {
	config Config
	name   string

	open      context.Context
	shutDown  context.CancelFunc
	dialling  chan struct{}
	current   atomic.Pointer[Link]
	frameSize atomic.Int64
}

// NewConnection returns a Connection that the broker's management tools show under the given name.
func NewConnection(config Config, name string) *Connection {
	c := &Connection{config: config, name: name, dialling: make(chan struct{}, 1)}
	c.open, c.shutDown = context.WithCancel(context.Background())
	return c
}

// Link returns the live link, and dials if there is none.
func (c *Connection) Link(ctx context.Context) (*Link, error) {
	if link := c.current.Load(); link.usable() {
		return link, nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()

	address, err := c.config.Address()
	if err != nil {
		return nil, err
	}
	link, err := c.redial(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w", address, err)
	}
	return link, nil
}

func (c *Connection) redial(ctx context.Context) (*Link, error) {
	select {
	case c.dialling <- struct{}{}:
		defer func() { <-c.dialling }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if c.open.Err() != nil {
		return nil, ErrClosed
	}
	if link := c.current.Load(); link.usable() {
		return link, nil
	}
	link, err := dial(ctx, c.config.URI, c.clientConfig(), c.config.Timeout)
	if err != nil {
		return nil, err
	}
	c.frameSize.Store(int64(link.Config.FrameSize))
	c.current.Store(link)
	return link, nil
}

func (c *Connection) clientConfig() amqp.Config {
	config := *c.config.Clone().AMQP
	properties := amqp.NewConnectionProperties()
	maps.Copy(properties, config.Properties)
	name := c.name
	if theirs, ok := properties["connection_name"].(string); ok {
		name = theirs + ": " + name
	}
	properties.SetClientConnectionName(name)
	config.Properties = properties

	// After the client's own recovery, a late ack would settle a different message.
	config.Recovery = nil
	return config
}

// Do runs work on a channel of its own, within the timeout.
func (c *Connection) Do(ctx context.Context, work func(*amqp.Channel) error) error {
	link, err := c.Link(ctx)
	if err != nil {
		return err
	}
	return link.Bounded(func() error {
		channel, err := link.Channel()
		if err != nil {
			return err
		}
		defer channel.Close()
		return work(channel)
	})
}

// FrameSize returns the largest frame that a copy may need.
func (c *Connection) FrameSize() int {
	return min(cmp.Or(int(c.frameSize.Load()), defaultFrameSize), defaultFrameSize)
}

// Close ends the connection for good, and fails whatever still waits on it.
func (c *Connection) Close() {
	c.shutDown()
	c.dialling <- struct{}{}
	link := c.current.Swap(nil)
	<-c.dialling
	if link != nil {
		link.hangUp()
	}
}

func dial(ctx context.Context, uri string, config amqp.Config, timeout time.Duration) (*Link, error) {
	connect := config.Dial
	if connect == nil {
		connect = func(network, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	}
	link := &Link{timeout: timeout}
	stopWatching := func() bool { return true }
	config.Dial = func(network, address string) (net.Conn, error) {
		socket, err := connect(network, address)
		if err == nil {
			link.socket = socket
			stopWatching = context.AfterFunc(ctx, link.Cut)
		}
		return socket, err
	}

	var err error
	link.Connection, err = amqp.DialConfig(uri, config)
	// A handshake that was cut looks like a refused login to the client.
	if !stopWatching() {
		return nil, ctx.Err()
	}
	return link, err
}
