package topology

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
)

// maxName is the longest name that AMQP can encode, in bytes.
const maxName = 255

// Declarer declares endpoints, and uses as it is whatever already exists in another form.
// A refusal closes the channel, so each step has its own. It is safe for concurrent use.
type Declarer struct {
	connection *broker.Connection
	logger     watermill.LoggerAdapter

	mu       sync.Mutex
	declared map[broker.Target]*declaration
}

type declaration struct {
	Endpoint
	startedAt time.Time
	err       error
	adopted   bool
}

// NewDeclarer returns a Declarer on a connection that never publishes, so that a memory alarm does not stall it.
func NewDeclarer(connection *broker.Connection, logger watermill.LoggerAdapter) *Declarer {
	return &Declarer{connection: connection, logger: logger, declared: map[broker.Target]*declaration{}}
}

// Declare declares e, unless that has been done since the given time.
// So when a thousand publishes find a queue missing, it is declared once.
func (d *Declarer) Declare(ctx context.Context, e Endpoint, since time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	last := d.declared[e.Target]
	if last != nil && last.Queue == e.Queue && last.startedAt.After(since) {
		return last.err
	}

	next := &declaration{Endpoint: e, startedAt: time.Now()}
	next.adopted, next.err = d.declare(ctx, e)
	if next.adopted && (last == nil || !last.adopted) {
		d.logger.Info("Queue exists with other arguments, and is used as it is", watermill.LogFields{"queue": e.Queue})
	}
	d.declared[e.Target] = next
	return next.err
}

func (d *Declarer) declare(ctx context.Context, e Endpoint) (adopted bool, err error) {
	for _, name := range []string{e.Queue, e.Exchange, e.RoutingKey} {
		if len(name) > maxName {
			return false, fmt.Errorf("the name %q is longer than %d bytes", name, maxName)
		}
	}
	if e.Arguments != nil {
		err := d.connection.Do(ctx, func(channel *amqp.Channel) error {
			_, err := channel.QueueDeclare(e.Queue, true, false, false, false, e.Arguments)
			return err
		})
		if adopted = existsInAnotherForm(err); err != nil && !adopted {
			return false, cannotDeclare(fmt.Sprintf("queue %q", e.Queue), err)
		}
	}
	if e.Exchange == "" {
		return adopted, nil
	}
	err = d.connection.Do(ctx, func(channel *amqp.Channel) error {
		return channel.ExchangeDeclare(e.Exchange, amqp.ExchangeDirect, true, false, false, false, nil)
	})
	if err != nil && !existsInAnotherForm(err) {
		return adopted, cannotDeclare(fmt.Sprintf("exchange %q", e.Exchange), err)
	}
	err = d.connection.Do(ctx, func(channel *amqp.Channel) error {
		return channel.QueueBind(e.Queue, e.RoutingKey, e.Exchange, false, nil)
	})
	return adopted, cannotDeclare(fmt.Sprintf("the binding of queue %q to %s", e.Queue, e.Target), err)
}

// Watch declares everything again whenever the connection has been lost, until ctx ends.
func (d *Declarer) Watch(ctx context.Context, reconnect backoff.Exponential) {
	for failures := 0; ; {
		link, err := d.connection.Link(ctx)
		if err == nil {
			lost := link.NotifyClose(make(chan *amqp.Error, 1))
			if failures > 0 {
				d.redeclare(ctx)
			}
			failures = 0
			select {
			case <-lost:
			case <-ctx.Done():
			}
		}
		failures++
		select {
		case <-time.After(reconnect.After(failures)):
		case <-ctx.Done():
			return
		}
	}
}

func (d *Declarer) redeclare(ctx context.Context) {
	d.mu.Lock()
	known := slices.Collect(maps.Values(d.declared))
	d.mu.Unlock()
	for _, last := range known {
		// A work queue's binding is its subscriber's to restore.
		if last.Arguments == nil {
			continue
		}
		if err := d.Declare(ctx, last.Endpoint, time.Now()); err != nil && ctx.Err() == nil {
			d.logger.Error("Cannot declare the topology again", err, nil)
		}
	}
}

// Check returns an error if the broker says that part of e is missing.
// Some versions do not tell a user without the configure permission, and that is no error.
func (d *Declarer) Check(ctx context.Context, e Endpoint) error {
	err := d.connection.Do(ctx, func(channel *amqp.Channel) error {
		if _, err := channel.QueueDeclarePassive(e.Queue, false, false, false, false, nil); err != nil || e.Exchange == "" {
			return err
		}
		return channel.ExchangeDeclarePassive(e.Exchange, amqp.ExchangeDirect, false, false, false, false, nil)
	})
	if broker.HasCode(err, amqp.NotFound) {
		return fmt.Errorf("topology.declare is off, and something has not been declared: %w", err)
	}
	return nil
}

func existsInAnotherForm(err error) bool {
	// The same code also answers an invalid argument.
	return broker.HasCode(err, amqp.PreconditionFailed) && strings.Contains(err.Error(), "inequivalent")
}

func cannotDeclare(what string, err error) error {
	switch {
	case err == nil:
		return nil
	case broker.HasCode(err, amqp.AccessRefused):
		return fmt.Errorf("cannot declare %s: %w (grant the permission, choose names that the user "+
			"may use, or turn topology.declare off)", what, err)
	}
	return fmt.Errorf("cannot declare %s: %w", what, err)
}
