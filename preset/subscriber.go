package preset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/consumer"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/recoverer"
)

// boundedPrefetch takes the place of no limit, which would let a backlog fill the process's memory.
const boundedPrefetch = 250

var errSubscriberClosed = errors.New("the subscriber is closed")

// Subscriber is a message.Subscriber to use in place of Watermill's. It runs handlers concurrently,
// lets them finish at shutdown, and reconnects for as long as it is open. Use it together with [Preset.Middleware].
// It has one connection, and is safe for concurrent use.
type Subscriber struct {
	source     *source
	connection *broker.Connection

	open     context.Context
	shutDown context.CancelFunc
	running  sync.WaitGroup
	closed   chan struct{}

	mu            sync.Mutex
	subscriptions map[*consumer.Subscription]struct{}
}

// NewSubscriber connects a Subscriber that takes its names, marshaler and prefetch from the config given to [New].
func (p *Preset) NewSubscriber() (*Subscriber, error) { return p.source.newSubscriber() }

// NewSubscriberFor is [Preset.NewSubscriber] for another config on the same broker and virtual host.
func (p *Preset) NewSubscriberFor(config amqp.Config) (*Subscriber, error) {
	return p.sourceFor(config).newSubscriber()
}

func (s *source) newSubscriber() (*Subscriber, error) {
	if s.err != nil {
		return nil, s.err
	}
	sub := &Subscriber{
		source:        s,
		connection:    broker.NewConnection(s.dial, "spillway subscriber"),
		closed:        make(chan struct{}),
		subscriptions: map[*consumer.Subscription]struct{}{},
	}
	sub.open, sub.shutDown = context.WithCancel(s.preset.open)
	if err := s.preset.background(sub.closeWhenDone); err != nil {
		return nil, err
	}
	if _, err := sub.connection.Link(sub.open); err != nil {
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

	subscription, run, err := consumer.Open(ctx, s.consumerConfig(topic))
	if err != nil {
		end()
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscriptions[subscription] = struct{}{}
	go func() {
		defer end()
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
	return s.connection.Do(s.open, s.consumerConfig(topic).Declare)
}

// Health returns nil if the Subscriber has a subscription and every one of them is consuming, and otherwise says why not.
// It asks nothing of the broker, and so suits a readiness probe. A connection that has gone silent shows after three heartbeats.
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

func (s *Subscriber) consumerConfig(topic string) consumer.Config {
	p, consume := s.source.preset, s.source.config.Consume
	config := forTopic(s.source.config, topic)
	r := s.source.newRoute(config.Queue.GenerateName(topic))
	exchange := config.Exchange.GenerateName(topic)

	c := consumer.Config{
		Connection:     s.connection,
		Reconnect:      s.source.reconnect(),
		Logger:         p.logger.With(watermill.LogFields{"topic": topic, "queue": r.queue}),
		Group:          &p.group,
		Queue:          r.queue,
		Tag:            consume.Consumer,
		Exclusive:      consume.Exclusive,
		NoLocal:        consume.NoLocal,
		Arguments:      consume.Arguments,
		Prefetch:       max(cmp.Or(consume.Qos.PrefetchCount, boundedPrefetch), p.settings.Concurrency),
		PrefetchSize:   consume.Qos.PrefetchSize,
		GlobalPrefetch: consume.Qos.Global,
		Concurrency:    p.settings.Concurrency,
		DrainTimeout:   p.settings.DrainTimeout,
		CutShort:       p.open.Done(),
		Declare:        func(channel *amqp091.Channel) error { return p.declare(channel, config, exchange, r, true) },
		Decode: func(ctx context.Context, own *consumer.Delivery) (*message.Message, error) {
			return s.source.decodeOwn(ctx, own, r)
		},
		ToTail:    func(raw amqp091.Delivery) error { return p.toTail(context.Background(), r, &raw) },
		NearLimit: func(raw amqp091.Delivery) bool { return r.nearLimit(raw.Headers) },
	}
	if p.settings.CrashLimit > 0 {
		c.CrashLimit = &consumer.CrashLimit{
			Limit:    p.settings.CrashLimit,
			Queue:    r.suspects(p.settings).Queue,
			Gate:     p.gate,
			MayCount: p.settings.Topology.Declare,
			Detain:   func(raw amqp091.Delivery, crashes int) error { return p.detain(r, &raw, crashes) },
		}
	}
	return c
}

func (s *source) decodeOwn(ctx context.Context, own *consumer.Delivery, r *route) (*message.Message, error) {
	d := s.newDelivery(&own.Delivery)
	d.own, d.route = own, r
	d.state.Stopping, d.state.OnYield = own.Stopping, own.Yield
	if own.Crashes > 0 {
		d.fault = flow.Fault{Kind: recoverer.Crash, Err: fmt.Errorf(
			"crash limit reached: the process died %d time(s) while this message ran alone", own.Crashes)}
	}
	msg, err := d.decode()
	if err == nil {
		d.attach(ctx, msg)
	}
	return msg, err
}
