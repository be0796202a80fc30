package preset

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/bridge"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/publisher"
	"github.com/spillway/spillway/middleware"
)

// The ways in which a publish fails, for [errors.Is].
var (
	// ErrUnroutable means that no queue is bound to receive the message. See Settings.AllowUnroutable.
	ErrUnroutable = broker.ErrUnroutable
	// ErrRefused means that a queue is full, the exchange is missing or forbidden, or the message is too large or cannot be encoded.
	ErrRefused = broker.ErrRefused
	// ErrBlocked means that time ran out during a memory or disk alarm. It comes with ErrOutcomeUnknown if the message had been sent.
	ErrBlocked = broker.ErrBlocked
	// ErrOutcomeUnknown means that the message was sent and no answer came. It may have arrived, or may yet.
	ErrOutcomeUnknown = broker.ErrOutcomeUnknown
	// ErrUnreachable means that there was no working connection, so the message was not sent.
	ErrUnreachable = broker.ErrUnreachable
)

// WithPublishObserver adds an observer of every message that the preset's Publishers try to publish.
func WithPublishObserver(observer middleware.PublishObserver) Option {
	return func(h *hooks) {
		if observer != nil {
			h.publishObservers = append(slices.Clip(h.publishObservers), observer)
		}
	}
}

// Publisher is a message.Publisher to use in place of Watermill's, which reports success for a message that reached no queue.
// It has a connection of its own, and reconnects for as long as it is open. It is safe for concurrent use.
type Publisher struct {
	inner    *publisher.Publisher
	host     bridge.Host
	shutDown context.CancelFunc
	closed   chan struct{}
}

func init() {
	noHost := bridge.HostOf
	bridge.HostOf = func(candidate message.Publisher) bridge.Host {
		if p, ok := candidate.(*Publisher); ok {
			return p.host
		}
		return noHost(candidate)
	}
}

// NewPublisher connects a Publisher that takes its marshaler, exchange and routing key from the config given to [New].
func (p *Preset) NewPublisher() (*Publisher, error) { return p.newPublisher(p.source) }

// NewPublisherFor is [Preset.NewPublisher] for another config on the same broker and virtual host.
// If its Publish.Mandatory is set, an unroutable message is an error in spite of Settings.AllowUnroutable.
func (p *Preset) NewPublisherFor(config amqp.Config) (*Publisher, error) {
	return p.newPublisher(p.sourceFor(config))
}

func (p *Preset) newPublisher(s source) (*Publisher, error) {
	if err := s.publishError(); err != nil {
		return nil, err
	}
	inner, err := publisher.New(p.open, p.publisherConfig(s))
	if err != nil {
		if p.open.Err() != nil {
			return nil, errPresetClosed
		}
		return nil, err
	}

	open, shutDown := context.WithCancel(p.open)
	pub := &Publisher{inner: inner, shutDown: shutDown, closed: make(chan struct{})}
	pub.host = bridge.Host{Logger: p.logger, WatchHealth: p.publishers.Watch}
	unwatch := p.publishers.Watch(inner.Health)
	closeWhenDone := func() {
		defer close(pub.closed)
		<-open.Done()
		unwatch()
		_ = inner.Close()
	}
	if err := p.background(closeWhenDone); err != nil {
		closeWhenDone()
		return nil, err
	}
	return pub, nil
}

// publishError returns why nothing can be published with the config, or nil.
func (s source) publishError() error {
	err := s.config.ValidatePublisherWithConnection()
	switch {
	case s.err != nil:
		return s.err
	case s.config.Publish.Transactional:
		err = errors.New("Publish.Transactional cannot be used with confirms: each message succeeds or fails alone")
	case s.config.Publish.Immediate:
		err = errors.New("Publish.Immediate is not implemented by RabbitMQ")
	case err == nil:
		return nil
	}
	return fmt.Errorf("invalid amqp.Config: %w", err)
}

func (p *Preset) publisherConfig(s source) publisher.Config {
	config := publisher.Config{
		Broker:          s.dial,
		Reconnect:       s.reconnect(),
		Marshal:         s.config.Marshaler.Marshal,
		Exchange:        s.config.Exchange.GenerateName,
		RoutingKey:      s.config.Publish.GenerateRoutingKey,
		AllowUnroutable: p.settings.AllowUnroutable && !s.config.Publish.Mandatory,
		Observers:       p.hooks.observePublishes(),
		Logger:          p.logger,
	}
	if p.settings.Topology.Declare {
		config.Declare = func(channel *amqp091.Channel, exchange string) error {
			return builderOf(s.config).ExchangeDeclare(channel, exchange, s.config)
		}
	}
	return config
}

// Publish sends the messages in order, and returns nil once the broker has confirmed that each is in a queue.
// It gives up at the deadline of a message's context, or when there has been no progress for Settings.BrokerTimeout.
// Each message can fail alone, and [errors.Is] finds every failure in the error.
//
// If a handler has returned the messages under [Preset.Middleware], a failure is one of that handler's input.
// Those that failed are published again as the retry settings say, and then the input is parked with the error.
// While the broker is out of reach, blocked or silent, that goes on and costs no attempt.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	return p.inner.Publish(topic, messages...)
}

// Health returns an error while the broker cannot be reached or blocks publishing, and after Close.
// It asks nothing of the broker. [Preset.Health] tells this and more.
func (p *Publisher) Health() error { return p.inner.Health() }

// Close waits for the messages in flight, and closes the connection. The error is always nil.
func (p *Publisher) Close() error {
	p.shutDown()
	<-p.closed
	return nil
}
