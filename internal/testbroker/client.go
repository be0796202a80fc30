package testbroker

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/broker"
)

// Client arranges and inspects a broker for one test, in a namespace that it removes afterwards.
// Its methods fail the test on any error.
type Client struct {
	URL string

	t          testing.TB
	prefix     string
	connection *broker.Connection

	mu    sync.Mutex
	names map[string]bool
}

// Connect returns a Client of the broker at url. It reconnects by itself.
func Connect(t testing.TB, url string) *Client {
	c := &Client{
		URL:        url,
		t:          t,
		prefix:     "spillway-test." + strings.ToLower(rand.Text()[:10]) + ".",
		connection: broker.NewConnection(broker.Config{URI: url, Timeout: Patience}, t.Name()),
		names:      map[string]bool{},
	}
	t.Cleanup(func() {
		defer c.connection.Close()
		for name := range c.names {
			// Best effort: the test may have killed its broker.
			_ = c.Try(func(channel *amqp.Channel) error {
				if _, err := channel.QueueDelete(name, false, false, false); err != nil {
					return err
				}
				return channel.ExchangeDelete(name, false, false)
			})
		}
	})
	return c
}

// Name returns a name in the test's namespace. A queue or an exchange of that name is deleted when the test ends.
func (c *Client) Name(name string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.names[c.prefix+name] = true
	return c.prefix + name
}

// Try runs work on a fresh channel and returns its error.
func (c *Client) Try(work func(*amqp.Channel) error) error {
	return c.connection.Do(context.Background(), work)
}

// Do runs work on a fresh channel.
func (c *Client) Do(work func(*amqp.Channel) error) {
	c.t.Helper()
	require.NoError(c.t, c.Try(work))
}

// AtLeast reports whether the broker is of the given version or a later one.
func (c *Client) AtLeast(major, minor int) bool {
	c.t.Helper()
	link, err := c.connection.Link(context.Background())
	require.NoError(c.t, err)
	return link.AtLeast(major, minor)
}

// DeclareQueue declares a durable queue.
func (c *Client) DeclareQueue(queue string, arguments amqp.Table) {
	c.t.Helper()
	c.Do(func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclare(queue, true, false, false, false, arguments)
		return err
	})
}

// DeleteQueue deletes a queue with its messages.
func (c *Client) DeleteQueue(queue string) {
	c.t.Helper()
	c.Do(func(channel *amqp.Channel) error {
		_, err := channel.QueueDelete(queue, false, false, false)
		return err
	})
}

// Bind declares a durable exchange and binds a queue to it.
func (c *Client) Bind(exchange, kind, routingKey, queue string) {
	c.t.Helper()
	c.Do(func(channel *amqp.Channel) error {
		if err := channel.ExchangeDeclare(exchange, kind, true, false, false, false, nil); err != nil {
			return err
		}
		return channel.QueueBind(queue, routingKey, exchange, false, nil)
	})
}

// Publish sends messages in order, exactly as given, and waits for their confirms.
func (c *Client) Publish(exchange, routingKey string, messages ...amqp.Publishing) {
	c.t.Helper()
	var confirms []*amqp.DeferredConfirmation
	c.Do(func(channel *amqp.Channel) error {
		if err := channel.Confirm(false); err != nil {
			return err
		}
		for _, msg := range messages {
			confirm, err := channel.PublishWithDeferredConfirm(exchange, routingKey, false, false, msg)
			if err != nil {
				return err
			}
			confirms = append(confirms, confirm)
		}
		for _, confirm := range confirms {
			require.True(c.t, confirm.Wait(), "the broker refused a message")
		}
		return nil
	})
}

// Inspect returns a queue's ready messages and consumers, as counts. A missing queue has none.
func (c *Client) Inspect(queue string) (state amqp.Queue) {
	c.t.Helper()
	err := c.Try(func(channel *amqp.Channel) (err error) {
		state, err = channel.QueueDeclarePassive(queue, true, false, false, false, nil)
		return err
	})
	if !broker.HasCode(err, amqp.NotFound) {
		require.NoError(c.t, err)
	}
	return state
}

// Depth returns how many messages are ready in a queue.
func (c *Client) Depth(queue string) int {
	c.t.Helper()
	return c.Inspect(queue).Messages
}

// AwaitDepth waits until exactly n messages are ready in a queue.
func (c *Client) AwaitDepth(queue string, n int) {
	c.t.Helper()
	Eventually(c.t, fmt.Sprintf("%s holds %d", queue, n), func() bool { return c.Depth(queue) == n })
}

// Take waits until a queue holds exactly n messages, and removes and returns them.
func (c *Client) Take(queue string, n int) []amqp.Delivery {
	c.t.Helper()
	c.AwaitDepth(queue, n)
	taken := make([]amqp.Delivery, 0, n)
	c.Do(func(channel *amqp.Channel) error {
		for range n {
			delivery, ok, err := channel.Get(queue, true)
			if err != nil {
				return err
			}
			require.True(c.t, ok, "a message left %s", queue)
			taken = append(taken, delivery)
		}
		return nil
	})
	return taken
}
