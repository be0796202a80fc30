package preset

import (
	"cmp"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
)

// source is one of the user's configs under a Preset.
type source struct {
	preset *Preset
	config amqp.Config
	dial   broker.Config
	// err is why nothing can subscribe with this config.
	err error

	// A delivery does not name its queue, so the one that Watermill's subscriber chose for each topic is kept here.
	mu     sync.RWMutex
	routes map[string]*route
}

func dialConfig(connection amqp.ConnectionConfig, settings Settings) broker.Config {
	return broker.Config{
		URI:     connection.AmqpURI,
		TLS:     connection.TLSConfig,
		AMQP:    connection.AmqpConfig,
		Timeout: settings.BrokerTimeout,
	}.Clone()
}

func (p *Preset) newSource(config amqp.Config, dial broker.Config) *source {
	// The config may have come from Config. Wrapped twice, a stand-in would pass for a decoded message.
	if wrapped, ok := config.Marshaler.(stockMarshaler); ok {
		config.Marshaler = wrapped.Marshaler
	}
	if wrapped, ok := config.TopologyBuilder.(stockBuilder); ok {
		config.TopologyBuilder = wrapped.config.TopologyBuilder
	}
	config.Queue.Arguments = maps.Clone(config.Queue.Arguments)
	config.Consume.Qos.PrefetchCount = cmp.Or(p.settings.Prefetch, config.Consume.Qos.PrefetchCount)
	if config.Consume.NoRequeueOnNack && p.firstTime("NoRequeueOnNack") {
		p.logger.Info("NoRequeueOnNack is not used, because it dead-letters healthy messages at shutdown; "+
			"the preset's recoverers reject instead", nil)
	}
	config.Consume.NoRequeueOnNack = false
	return &source{preset: p, config: config, dial: dial, routes: map[string]*route{}}
}

func (p *Preset) sourceFor(config amqp.Config) *source {
	dial := dialConfig(config.Connection, p.settings)
	// A config for amqp.NewSubscriberWithConnection needs no URI. And the client blanks a password that it has used.
	if theirs, ours := config.Connection, p.source.config.Connection; theirs.AmqpURI == "" || theirs == ours {
		dial = p.source.dial
	}
	s := p.newSource(config, dial)
	address, err := dial.Address()
	if err == nil && address != p.address {
		err = fmt.Errorf("it is for %s and the preset for %s: each needs a preset of its own", address, p.address)
	}
	if err = cmp.Or(err, config.ValidateSubscriberWithConnection()); err != nil {
		s.err = fmt.Errorf("invalid amqp.Config: %w", err)
	}
	return s
}

func (s *source) reconnect() backoff.Exponential {
	const shortest = 10 * time.Millisecond
	theirs := s.config.Connection.Reconnect
	if theirs == nil {
		return backoff.Exponential{Initial: 100 * time.Millisecond, Multiplier: 2, Max: 5 * time.Second, Jitter: 0.2}
	}
	return backoff.Exponential{
		Initial:    max(theirs.BackoffInitialInterval, shortest),
		Multiplier: max(theirs.BackoffMultiplier, 1),
		Max:        max(theirs.BackoffMaxInterval, theirs.BackoffInitialInterval, shortest),
		Jitter:     min(theirs.BackoffRandomizationFactor, 1),
	}
}

func (s *source) newRoute(queue string) *route {
	return newRoute(s.preset.settings.Topology, queue, s.config.Queue.Arguments)
}

// routeOf returns the route of a topic that Watermill's subscriber has subscribed to.
func (s *source) routeOf(topic string) *route {
	s.mu.RLock()
	r := s.routes[topic]
	s.mu.RUnlock()
	if r != nil {
		return r
	}
	// A subscriber decorator may have renamed the topic.
	if r := s.soleRoute(); r != nil {
		return r
	}
	return routeWithoutQueue(s.preset.settings.Topology, topic)
}

// soleRoute returns nil unless Watermill's subscriber has subscribed to exactly one topic.
func (s *source) soleRoute() *route {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if len(s.routes) == 1 {
		for _, r := range s.routes {
			return r
		}
	}
	return nil
}

// stockConfig returns the config for Watermill's subscriber.
func (s *source) stockConfig() amqp.Config {
	config := s.config
	config.Queue.Arguments = maps.Clone(config.Queue.Arguments)
	config.TopologyBuilder = stockBuilder{s}
	// What is missing stays missing, for Watermill's validation to find.
	if config.Marshaler != nil {
		config.Marshaler = stockMarshaler{config.Marshaler, s}
	}
	if config.Queue.GenerateName != nil {
		config.Queue.GenerateName = func(topic string) string {
			queue := s.config.Queue.GenerateName(topic)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.routes[topic] = s.newRoute(queue)
			return queue
		}
	}
	return config
}

type stockBuilder struct{ *source }

func (b stockBuilder) BuildTopology(channel *amqp091.Channel, queue, exchange string, config amqp.Config, _ watermill.LoggerAdapter) error {
	if b.err != nil {
		return b.err
	}
	b.preset.warnOfUnusedSettings()
	config.TopologyBuilder = b.config.TopologyBuilder
	return b.preset.declare(channel, config, exchange, b.newRoute(queue), false)
}

// ExchangeDeclare is called by Watermill's publisher, if that is given the same config.
func (b stockBuilder) ExchangeDeclare(channel *amqp091.Channel, exchange string, config amqp.Config) error {
	if !b.preset.settings.Topology.Declare {
		return nil
	}
	return builderOf(b.config).ExchangeDeclare(channel, exchange, config)
}
