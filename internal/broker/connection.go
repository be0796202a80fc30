// Package broker keeps connections to RabbitMQ and publishes through them with confirms.
package broker

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/backoff"
)

// defaultFrameSize is RabbitMQ's. A copy has to suit consumers that negotiated no more than this.
const defaultFrameSize = 128 << 10

// Connection is one connection to a broker, dialled when first needed and again whenever it is found dead.
// It is safe for concurrent use.
type Connection struct {
	config  Config
	purpose string

	open      context.Context
	shutDown  context.CancelFunc
	running   sync.WaitGroup
	current   atomic.Pointer[Link]
	frameSize atomic.Int64
	renewals  renewals
	// channelTurn has Do and Ask use one channel at a time, once the broker's limit has been met.
	channelTurn chan struct{}

	mu       sync.Mutex
	dialling *sharedDial
	dialErr  error
}

// sharedDial is one dial, whose result goes to all who ask for a link while it lasts.
type sharedDial struct {
	done chan struct{}
	link *Link
	err  error
}

// NewConnection returns a Connection that the broker's management tools show under the service's name and this purpose.
func NewConnection(config Config, purpose string) *Connection {
	config.Channels = cmp.Or(config.Channels, new(ChannelLimit))
	c := &Connection{config: config, purpose: purpose, channelTurn: make(chan struct{}, 1)}
	c.open, c.shutDown = context.WithCancel(context.Background())
	return c
}

// Link returns the live link, and dials if there is none. When ctx ends, the dial goes on for other callers.
func (c *Connection) Link(ctx context.Context) (*Link, error) {
	if link := c.current.Load(); link.usable() {
		return link, nil
	}
	address, err := c.config.Address()
	if err != nil {
		return nil, err
	}
	if err = ctx.Err(); err == nil {
		dial := c.joinDial()
		select {
		case <-dial.done:
			if dial.err == nil {
				return dial.link, nil
			}
			err = dial.err
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return nil, connectError(address, err)
}

func connectError(address Address, cause error) error {
	return Mark(fmt.Errorf("cannot connect to %s: %w", address, cause), ErrUnreachable)
}

func (c *Connection) joinDial() *sharedDial {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dialling != nil {
		return c.dialling
	}
	dial := &sharedDial{done: make(chan struct{})}
	switch link := c.current.Load(); {
	case c.open.Err() != nil:
		dial.err = ErrClosed
	case link.usable():
		dial.link = link
	default:
		c.dialling = dial
		c.running.Go(func() { c.redial(dial) })
		return dial
	}
	close(dial.done)
	return dial
}

func (c *Connection) redial(dial *sharedDial) {
	defer close(dial.done)
	if dead := c.current.Swap(nil); dead != nil {
		// The client cannot finish its own shutdown while a write is stuck.
		dead.Cut()
	}
	ctx, cancel := context.WithTimeout(c.open, c.config.Timeout)
	defer cancel()
	login, err := c.config.login(ctx)
	if err == nil {
		dial.link, err = c.config.dialAny(ctx, c.purpose, login)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.frameSize.Store(int64(dial.link.Config.FrameSize))
		c.current.Store(dial.link)
		c.running.Go(func() { c.keepTokenFresh(dial.link) })
	}
	if c.open.Err() != nil {
		err = ErrClosed
	}
	dial.err, c.dialErr, c.dialling = err, err, nil
}

// KeepOpen dials now, and again whenever the link is lost, until Close. It does not wait.
// Health is then up to date also while the connection is not used.
func (c *Connection) KeepOpen(pauses backoff.Exponential) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open.Err() != nil {
		return
	}
	c.running.Go(func() {
		for failures := 1; c.open.Err() == nil; failures++ {
			if link, err := c.Link(c.open); err == nil {
				failures = 1
				select {
				case <-link.ended:
				case <-c.open.Done():
				}
			}
			select {
			case <-time.After(pauses.After(failures)):
			case <-c.open.Done():
			}
		}
	})
}

// Health returns an error if the latest dial failed, if the broker blocks the connection, or if its token has expired. It does not wait.
func (c *Connection) Health() error {
	if link := c.current.Load(); link.usable() {
		return cmp.Or(link.blockedError(), link.tokenError())
	}
	address, err := c.config.Address()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dialErr != nil {
		return connectError(address, c.dialErr)
	}
	return err
}

// Timeout returns how long the broker may take to answer.
func (c *Connection) Timeout() time.Duration { return c.config.Timeout }

// FrameSize returns the largest frame that a copy may need.
func (c *Connection) FrameSize() int {
	return min(cmp.Or(int(c.frameSize.Load()), defaultFrameSize), defaultFrameSize)
}

// Close ends the connection for good, and fails whatever still waits on it. It takes a second at most.
func (c *Connection) Close() {
	c.mu.Lock()
	c.shutDown()
	c.mu.Unlock()
	c.running.Wait()
	if link := c.current.Swap(nil); link != nil {
		link.hangUp()
	}
}
