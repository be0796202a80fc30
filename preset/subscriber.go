package preset

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/consumer"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/topology"
)

// boundedPrefetch takes the place of no limit, which would let a backlog fill the process's memory.
const boundedPrefetch = 250

var errSubscriberClosed = broker.Mark(errors.New("the subscriber is closed"), ErrClosed)

// Subscriber is a message.Subscriber to use in place of Watermill's. It runs handlers concurrently,
// lets them finish at shutdown, and reconnects for as long as it is open. Use it together with [Preset.Middleware].
// Its subscriptions share one connection. It is safe for concurrent use.
type Subscriber struct {
	// configFor describes a subscription to a topic.
	configFor  func(topic string) consumer.Config
	connection *broker.Connection
	registry   *health.Registry
	intakes    *health.Intakes

	open     context.Context
	shutDown context.CancelFunc
	running  sync.WaitGroup
	closed   chan struct{}

	mu            sync.Mutex
	subscriptions map[*consumer.Subscription]struct{}
}

// NewSubscriber connects a Subscriber that takes its names, marshaler and prefetch from the config given to [New].
func (p *Preset) NewSubscriber() (*Subscriber, error) { return p.newSubscriber(p.source) }

// NewSubscriberFor is [Preset.NewSubscriber] for another config on the same broker and virtual host.
func (p *Preset) NewSubscriberFor(config amqp.Config) (*Subscriber, error) {
	return p.newSubscriber(p.sourceFor(config))
}

func (p *Preset) newSubscriber(s source) (*Subscriber, error) {
	if err := s.subscribeError(); err != nil {
		return nil, err
	}
	connection := broker.NewConnection(s.dial, "subscriber")
	sub := &Subscriber{
		configFor:     func(topic string) consumer.Config { return p.consumerConfig(s, connection, topic) },
		connection:    connection,
		registry:      &p.subscriptions,
		intakes:       &p.intakes,
		closed:        make(chan struct{}),
		subscriptions: map[*consumer.Subscription]struct{}{},
	}
	sub.open, sub.shutDown = context.WithCancel(p.open)
	if err := p.background(sub.closeWhenDone); err != nil {
		return nil, err
	}
	if err := sub.connection.Start(sub.open); err != nil {
		_ = sub.Close()
		return nil, err
	}
	return sub, nil
}

// Subscribe declares the topic's queue and starts consuming from it. When ctx ends, the subscription drains
// as it does on Close. The channel stays open through lost connections, and closes when the drain is over.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if !s.begin() {
		return nil, errSubscriberClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	stopWatching := context.AfterFunc(s.open, cancel)
	end := func() {
		stopWatching()
		cancel()
		s.running.Done()
	}

	subscription, run, err := consumer.Open(ctx, s.configFor(topic))
	if err != nil {
		end()
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscriptions[subscription] = struct{}{}
	unwatch := s.registry.Watch(func() error { return errors.Join(subscription.Health(), subscription.Queue.Health()) })
	unlist := s.intakes.Watch(subscription.Intakes)
	go func() {
		defer end()
		defer unwatch()
		defer unlist()
		run()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.subscriptions, subscription)
	}()
	return subscription.Messages(), nil
}

// SubscribeInitialize declares the topic's queue, and all that goes with it, without consuming.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	if s.open.Err() != nil {
		return errSubscriberClosed
	}
	return s.configFor(topic).Prepare(s.open, s.connection.Do)
}

// Health returns nil if the Subscriber has a subscription and every one of them is consuming, and otherwise says why not.
// It asks nothing of the broker, and so suits a readiness probe. A connection that has gone silent shows after three heartbeats.
// [Preset.Health] tells this and more.
func (s *Subscriber) Health() error {
	if s.open.Err() != nil {
		return errSubscriberClosed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.subscriptions) == 0 {
		return errors.New("the subscriber has no subscription")
	}
	var troubles []error
	for subscription := range s.subscriptions {
		troubles = append(troubles, subscription.Health())
	}
	return errors.Join(troubles...)
}

// Close stops the intake, waits up to the drain timeout for running handlers, sends their
// verdicts, and returns all other messages to their queues. The error is always nil.
func (s *Subscriber) Close() error {
	s.shutDown()
	<-s.closed
	return nil
}

func (s *Subscriber) begin() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return false
	}
	s.running.Add(1)
	return true
}

func (s *Subscriber) closeWhenDone() {
	<-s.open.Done()
	s.begin() // which fails, but only after any call that got in first
	s.running.Wait()
	s.connection.Close()
	close(s.closed)
}

func (p *Preset) consumerConfig(s source, connection *broker.Connection, topic string) consumer.Config {
	config := forTopic(s.config, topic)
	name, exchange := config.Queue.GenerateName(topic), config.Exchange.GenerateName(topic)
	q := p.newQueue(p.ownWork(name, s.config.Queue.Arguments))

	c := consumer.Config{
		Connection:    connection,
		OwnConnection: func() *broker.Connection { return broker.NewConnection(s.dial, "subscriber of "+name) },
		Reconnect:     s.reconnect(),
		Logger:        p.logger.With(watermill.LogFields{"topic": topic, "queue": name}),
		Group:         &p.group,
		Pipeline:      p.pipeline,
		Queue:         q,
		Marshaler:     s.config.Marshaler,
		Prepare: func(ctx context.Context, channel topology.OnChannel) error {
			return p.prepare(ctx, config, exchange, q, channel)
		},
		AwaitOrders:        p.awaitOrders,
		AutoDelete:         config.Queue.AutoDelete,
		Consume:            s.config.Consume,
		OrderBy:            p.orderOf(name),
		OrderName:          p.orderNameOf(name),
		DrainTimeout:       p.settings.DrainTimeout,
		FinishOnDisconnect: p.settings.FinishOnDisconnect,
		LazyConnect:        p.settings.LazyConnect,
		CutShort:           p.open.Done(),
		KeyLog:             p.keyLogConfig(s, q.Plan),
		Mover:              p.mover,
		Declarer:           p.declarer,
		CrashLimit:         p.settings.CrashLimit,
		MayCount:           p.settings.Topology.Declare,
	}
	c.Concurrency, c.Consume.Qos.PrefetchCount = p.sizeOf(name, c.Consume.Qos.PrefetchCount)
	return c
}

// sizeOf returns the concurrency and the prefetch of a queue, given the prefetch of its config.
func (s setup) sizeOf(queue string, configured int) (concurrency, prefetch int) {
	own := s.settings.Queues[queue]
	concurrency = cmp.Or(own.Concurrency, s.settings.Concurrency)
	return concurrency, max(cmp.Or(own.Prefetch, configured, boundedPrefetch), concurrency)
}
