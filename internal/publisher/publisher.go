// Package publisher is Watermill's message.Publisher on confirmed, mandatory publishes.
package publisher

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/middleware"
)

// Config says where and how a Publisher publishes.
type Config struct {
	Broker broker.Config
	// Reconnect paces the dials after a lost connection.
	Reconnect backoff.Exponential

	Marshal              func(*message.Message) (amqp.Publishing, error)
	Exchange, RoutingKey func(topic string) string
	// AllowUnroutable makes a message that no queue receives a success.
	AllowUnroutable bool

	// Declare, Observers and Logger are optional. Declare is called before
	// the first publish to an exchange, and again when that may be gone.
	Declare   func(channel *amqp.Channel, exchange string) error
	Observers []middleware.PublishObserver
	Logger    watermill.LoggerAdapter
}

// Publisher publishes on a connection of its own. It is safe for concurrent use.
type Publisher struct {
	config     Config
	connection *broker.Connection
	broker     *broker.Publisher
	delayNoted sync.Once

	mu     sync.RWMutex
	closed bool
	calls  sync.WaitGroup
}

// New connects at once, so that a wrong address or login shows at the start, and keeps the connection open until Close.
func New(ctx context.Context, config Config) (*Publisher, error) {
	config.Logger = cmp.Or[watermill.LoggerAdapter](config.Logger, watermill.NopLogger{})
	connection := broker.NewConnection(config.Broker, "publisher")
	if err := connection.Start(ctx); err != nil {
		connection.Close()
		return nil, err
	}
	connection.KeepOpen(config.Reconnect)

	p := &Publisher{config: config, connection: connection, broker: broker.NewPublisher(connection)}
	p.broker.AllowUnroutable = config.AllowUnroutable
	if config.Declare != nil {
		p.broker.Declare = func(channel *amqp.Channel, exchange string) error {
			return guard.Call(func() error { return config.Declare(channel, exchange) })
		}
	}
	return p, nil
}

// Publish returns nil once the broker has confirmed every message. Each is bounded by its own context.
// If they are a handler's outputs, the pipeline has those that failed sent again.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	return pipeline.PublishOutputs(messages, func() (err error) {
		messages, err = failures(messages, p.publishEach(topic, messages))
		return err
	})
}

// contextOf returns the context that bounds the publish of msg. That of a handler's
// output may have ended with the handler or with an earlier try, which is no reason to give up.
func contextOf(msg *message.Message) context.Context {
	ctx := msg.Context()
	if ctx.Err() != nil && attempt.InputOf(msg) != nil {
		return context.WithoutCancel(ctx)
	}
	return ctx
}

// outgoing is one message of a call.
type outgoing struct {
	observation
	publishing amqp.Publishing
	confirmed  func() error
}

// publishEach sends the messages in order, and then waits for their confirms.
// It returns one error or nil for each. If one cannot be marshaled, none is sent.
func (p *Publisher) publishEach(topic string, messages []*message.Message) []error {
	var aborted error
	if p.enter() {
		defer p.calls.Done()
	} else {
		aborted = ErrClosed
	}
	to := broker.Target{Exchange: p.config.Exchange(topic), RoutingKey: p.config.RoutingKey(topic)}

	batch := make([]outgoing, len(messages))
	for i, msg := range messages {
		p.noteDelay(topic, msg)
		msg, batch[i].observation = p.observe(msg, topic, to)
		if aborted == nil {
			batch[i].publishing, aborted = p.marshal(msg)
		}
	}
	if aborted == nil {
		for i, msg := range messages {
			batch[i].confirmed = p.broker.Send(contextOf(msg), to, batch[i].publishing)
		}
	}

	outcomes := make([]error, len(messages))
	for i := range batch {
		if outcomes[i] = aborted; aborted == nil {
			outcomes[i] = markRefusal(batch[i].confirmed())
		}
		p.report(batch[i].observation, outcomes[i])
	}
	return outcomes
}

// enter counts a call for Close to wait for. It is false after Close.
func (p *Publisher) enter() bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if !p.closed {
		p.calls.Add(1)
	}
	return !p.closed
}

func (p *Publisher) marshal(msg *message.Message) (publishing amqp.Publishing, err error) {
	err = guard.Catch(func() (err error) {
		publishing, err = p.config.Marshal(msg)
		return err
	})
	if err != nil {
		return publishing, broker.Mark(fmt.Errorf("cannot marshal message %s: %w", quotedUUID(msg), err), ErrMarshal)
	}
	publishing.Headers = withoutBrokersRecords(publishing.Headers)
	return publishing, nil
}

// withoutBrokersRecords drops x-death and its like, which a copy of a delivered message has in its metadata.
// They describe another message, and the broker expects to have written them itself.
func withoutBrokersRecords(headers amqp.Table) amqp.Table {
	for name := range headers {
		if header.IsBrokers(name) {
			// The table may be the marshaler's own.
			kept := maps.Clone(headers)
			maps.DeleteFunc(kept, func(name string, _ any) bool { return header.IsBrokers(name) })
			return kept
		}
	}
	return headers
}

// Health returns an error while the broker cannot be reached or blocks publishing, and after Close. It does not wait.
func (p *Publisher) Health() error {
	if !p.enter() {
		return ErrClosed
	}
	defer p.calls.Done()
	if err := p.connection.Health(); err != nil {
		return fmt.Errorf("cannot publish: %w", err)
	}
	return nil
}

// Close refuses new calls, waits for those under way, and closes the connection. The error is always nil.
func (p *Publisher) Close() error {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.calls.Wait()
	p.connection.Close()
	return nil
}
