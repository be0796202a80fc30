// Package stock is the intake of Watermill's own subscriber, and holds all that exists only because of it.
//
// That subscriber has no hooks, so the intake works through its config: the queue's name generator, the topology
// builder, the marshaler and the dial function each tell a part of what Spillway's subscriber simply knows.
package stock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/topology"
)

// Config describes the intake for one of the user's configs.
type Config struct {
	AMQP amqp.Config
	Dial broker.Config
	// Open ends when the preset is closed.
	Open     context.Context
	Logger   watermill.LoggerAdapter
	Pipeline *pipeline.Pipeline
	Declarer *topology.Declarer
	Health   *health.Registry
	Intakes  *health.Intakes

	// NewQueue returns the Queue of this name, and UnknownQueue that of a topic whose queue is not known.
	NewQueue, UnknownQueue func(name string) *pipeline.Queue
	// Prepare makes a queue ready, with the config that the subscriber has.
	Prepare func(config amqp.Config, exchange string, q *pipeline.Queue, own topology.OnChannel) error
	// AwaitOrders returns when the fleet's orders are known, or cannot be.
	AwaitOrders func(context.Context)
	// DeclareExchange serves Watermill's publisher, if that is given the same config.
	DeclareExchange func(channel *amqp091.Channel, exchange string, config amqp.Config) error
	// UsesWaitQueues is set if some handler retries through the broker.
	UsesWaitQueues bool
}

// source is the state behind one config that Wrap has returned.
type source struct {
	Config
	// wrapped is the connection of that config.
	wrapped  amqp.ConnectionConfig
	dialer   dialer
	stream   streamResumer
	channels sync.Map // of *amqp091.Channel to *channel
	watch    sync.Once

	// A delivery does not name its queue, so the one that the subscriber chose for each topic is kept here.
	mu      sync.RWMutex
	byQueue map[string]*subscription
	byTopic map[string]*subscription
}

// Wrap returns the config for Watermill's subscriber.
func Wrap(c Config) amqp.Config {
	s := &source{Config: c, byQueue: map[string]*subscription{}, byTopic: map[string]*subscription{}}
	config := c.AMQP
	s.dialer.patience = 2 * (c.Dial.Timeout + cmp.Or(config.Connection.Reconnect, amqp.DefaultReconnectConfig()).BackoffMaxInterval)
	config.Queue.Arguments = maps.Clone(config.Queue.Arguments)
	config.Consume.Arguments = s.stream.arguments(config.Consume.Arguments)
	config.TopologyBuilder = builder{s}
	// What is missing or invalid stays so, for Watermill's validation to find.
	if config.Marshaler != nil {
		config.Marshaler = marshaler{config.Marshaler, s}
	}
	if config.Queue.GenerateName != nil {
		config.Queue.GenerateName = s.generateName
	}
	if uri, client, err := c.Dial.ForClient("subscriber"); err == nil && config.Connection.AmqpURI != "" {
		client.Dial = s.dialer.around(client.Dial, s.holdBackDialIfUnreadable, s.reconnected)
		config.Connection.AmqpURI, config.Connection.AmqpConfig, config.Connection.TLSConfig = uri, client, nil
	}
	s.wrapped = config.Connection
	return config
}

// Unwrap gives the user's own parts back to a config that may have come from Wrap.
// Wrapped twice, a stand-in would pass for a decoded message.
func Unwrap(config amqp.Config) amqp.Config {
	if ours, ok := config.Marshaler.(marshaler); ok {
		config.Marshaler = ours.Marshaler
		if config.Connection.AmqpConfig == ours.source.wrapped.AmqpConfig {
			config.Connection = ours.source.AMQP.Connection
		}
	}
	if ours, ok := config.TopologyBuilder.(builder); ok {
		config.TopologyBuilder = ours.source.AMQP.TopologyBuilder
	}
	return config
}

// generateName is called once for each Subscribe and each SubscribeInitialize.
func (s *source) generateName(topic string) string {
	name := s.AMQP.Queue.GenerateName(topic)
	this := s.subscriptionTo(name)
	this.returns.noteSubscribe()
	s.stream.noteSubscribe()

	s.mu.Lock()
	defer s.mu.Unlock()
	if other := s.byTopic[topic]; other == nil || other == this {
		s.byTopic[topic] = this
		return name
	}
	s.byTopic[topic] = &subscription{queue: s.UnknownQueue(topic)}
	this.ambiguous = fmt.Errorf("topic %q has got more than one queue from the name generator, and Watermill's subscriber "+
		"does not say which a message is from: give each handler a subscriber on a Config of its own, or use Preset.NewSubscriber", topic)
	return name
}

func (s *source) subscriptionTo(queue string) *subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byQueue[queue] == nil {
		q := s.NewQueue(queue)
		q.RenewsEarly = true
		s.byQueue[queue] = &subscription{queue: q}
	}
	return s.byQueue[queue]
}

// subscriptionOf returns the subscription whose messages the router has under this topic.
func (s *source) subscriptionOf(topic string) *subscription {
	s.mu.RLock()
	known := s.byTopic[topic]
	s.mu.RUnlock()
	if known != nil {
		return known
	}
	// A subscriber decorator may have renamed the topic.
	if sole := s.soleSubscription(); sole != nil {
		return sole
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byTopic[topic] == nil {
		s.byTopic[topic] = &subscription{queue: s.UnknownQueue(topic)}
	}
	return s.byTopic[topic]
}

func (s *source) activeSubscriptions() []*subscription {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(s.byQueue)), func(u *subscription) bool { return !u.active.Load() })
}

// soleSubscription returns nil unless there is exactly one queue.
func (s *source) soleSubscription() *subscription {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if len(s.byQueue) == 1 {
		for _, sole := range s.byQueue {
			return sole
		}
	}
	return nil
}

type builder struct{ source *source }

// BuildTopology is called at the start of a subscription and, unless the connection is down just then, after each loss.
func (b builder) BuildTopology(channel *amqp091.Channel, queue, exchange string, config amqp.Config, _ watermill.LoggerAdapter) error {
	s := b.source
	this := s.subscriptionTo(queue)
	s.mu.RLock()
	ambiguous := this.ambiguous
	s.mu.RUnlock()
	if ambiguous != nil && s.UsesWaitQueues {
		return errors.Join(errors.New("a delayed retry could go to the wrong handler"), ambiguous)
	}

	s.watch.Do(func() {
		s.Health.Watch(s.health)
		s.Intakes.Watch(s.intakes)
	})
	this.noteStart()
	s.dialer.closeExpired()
	sameConnection := this.restarts.wereLastOn(s.dialer.count())
	s.holdBackIfUnreadable(this)
	err := s.Prepare(config, exchange, this.queue, func(_ context.Context, work func(*amqp091.Channel) error) error {
		return work(channel)
	})
	if err != nil {
		this.noteTrouble(err)
		if !this.active.Load() {
			return errors.Join(err, s.explainLostStart(err))
		}
		return err
	}

	if sameConnection {
		s.renewBeforeRestart(this, channel)
	}
	this.noteConsuming()
	if this.queue.IsStream() {
		s.stream.notePrepared()
	}
	if !this.active.Swap(true) {
		fields := watermill.LogFields{"queue": queue}
		if ambiguous != nil {
			s.Logger.Error("Parked messages will not name their queue, and the delivery limit is not guarded", ambiguous, fields)
		}
		if this.queue.IsStream() && !s.stream.canResume() {
			s.Logger.Error("After a reconnect, a stream is read from its configured offset again", errStreamShared, fields)
		}
	}
	return nil
}

func (b builder) ExchangeDeclare(channel *amqp091.Channel, exchange string, config amqp.Config) error {
	return b.source.DeclareExchange(channel, exchange, config)
}
