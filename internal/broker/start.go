package broker

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// lazyPatience is how long a lazy start waits for a broker that does not answer.
const lazyPatience = time.Second

var errStillConnecting = errors.New("it has not answered yet")

// Start makes the first dial, so that a wrong address or login shows at once.
// If the config is Lazy, a broker that is down or silent is no error, and shows in Health.
func (c *Connection) Start(ctx context.Context) error {
	if !c.config.Lazy {
		_, err := c.Link(ctx)
		return err
	}
	brief, cancel := context.WithTimeout(ctx, lazyPatience)
	defer cancel()
	_, err := c.Link(brief)
	if isRefusedLogin(err) {
		// The client reports a connection that is cut during the login as a refusal too.
		_, err = c.Link(brief)
	}
	if !errors.Is(err, ErrUnreachable) || isRefusedLogin(err) || ctx.Err() != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dialling != nil && c.dialErr == nil {
		c.dialErr = errStillConnecting
	}
	return nil
}

// isRefusedLogin reports whether the broker is up, and refuses the user or the virtual host. A limit on connections can pass.
func isRefusedLogin(err error) bool {
	return HasCode(err, amqp.AccessRefused) || HasCode(err, amqp.NotAllowed) && !says(err, amqp.NotAllowed, "limit")
}
