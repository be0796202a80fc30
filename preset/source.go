package preset

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/stock"
)

// source is one of the user's configs, with the settings applied.
type source struct {
	config amqp.Config
	dial   broker.Config
	// err is why the config cannot be used with this preset.
	err error
}

func (s setup) dialConfig(connection amqp.ConnectionConfig) broker.Config {
	return broker.Config{
		URI:         connection.AmqpURI,
		TLS:         connection.TLSConfig,
		AMQP:        connection.AmqpConfig,
		Addresses:   s.settings.Addresses,
		Credentials: s.hooks.credentials,
		Timeout:     s.settings.BrokerTimeout,
		Lazy:        s.settings.LazyConnect,
	}.Clone()
}

func (p *Preset) newSource(config amqp.Config) source {
	config = stock.Unwrap(config)
	config.Queue.Arguments = maps.Clone(config.Queue.Arguments)
	config.Consume.Qos.PrefetchCount = cmp.Or(p.settings.Prefetch, config.Consume.Qos.PrefetchCount)
	if config.Consume.NoRequeueOnNack {
		p.noteNoRequeue.Do(func() {
			p.logger.Info("NoRequeueOnNack is not used, because it dead-letters healthy messages at shutdown; "+
				"the preset's recoverers reject instead", nil)
		})
	}
	config.Consume.NoRequeueOnNack = false
	dial := p.dialConfig(config.Connection)
	dial.Channels = cmp.Or(p.source.dial.Channels, new(broker.ChannelLimit))
	return p.identify(source{config: config, dial: dial})
}

// sourceFor is newSource for a config other than the one given to New.
func (p *Preset) sourceFor(config amqp.Config) source {
	s := p.newSource(config)
	// A config for amqp.NewSubscriberWithConnection needs no URI. And the client writes to a TLS config that it has used.
	if theirs, ours := s.config.Connection, p.source.config.Connection; theirs.AmqpURI == "" || theirs == ours {
		s.dial = p.source.dial
	}
	address, err := s.dial.Address()
	if err == nil && address != p.address {
		err = fmt.Errorf("it is for %s and the preset for %s: each needs a preset of its own", address, p.address)
	}
	if err != nil {
		s.err = fmt.Errorf("invalid amqp.Config: %w", err)
	}
	return s
}

// subscribeError returns why nothing can subscribe with the config, or nil.
func (s source) subscribeError() error {
	if err := s.config.ValidateSubscriberWithConnection(); s.err == nil && err != nil {
		return fmt.Errorf("invalid amqp.Config: %w", err)
	}
	return s.err
}

func (s source) reconnect() backoff.Exponential {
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
