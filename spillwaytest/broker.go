package spillwaytest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/bridge"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/scheduler"
)

// broker stands in for RabbitMQ and for Spillway's subscriber. Between the two, the scheduler and the pipeline are the real ones.
type broker struct {
	// ctx has the values of handlers' contexts. Its end is a shutdown.
	ctx      context.Context
	shutDown context.CancelFunc
	clock    *clock
	pipeline *pipeline.Pipeline
	// describe returns what the settings make of a queue.
	describe func(queue string) (bridge.Subscription, error)
	carriers sync.WaitGroup

	mu        sync.Mutex
	queues    []*queue
	published map[string][]*message.Message
	parked    []parkedCopy
}

func newBroker(ctx context.Context, config pipeline.Config, describe func(queue string) (bridge.Subscription, error)) *broker {
	b := &broker{clock: &clock{now: time.Now()}, describe: describe, published: map[string][]*message.Message{}}
	b.ctx, b.shutDown = context.WithCancel(ctx)
	config.Clock, config.Policy = b.clock, observedBy(config.Policy, noteOutcome)
	for name, policy := range config.ByHandler {
		config.ByHandler[name] = observedBy(policy, noteOutcome)
	}
	b.pipeline = pipeline.New(config)
	return b
}

// observedBy returns the policy with one more observer, which comes last.
func observedBy(policy pipeline.Policy, observe func(attempt.Event)) pipeline.Policy {
	theirs := policy.Observe
	policy.Observe = func(event attempt.Event) {
		defer observe(event)
		if theirs != nil {
			theirs(event)
		}
	}
	return policy
}

// subscriber is a message.Subscriber. Its queue is named after the topic, unless it has a name.
type subscriber struct {
	broker *broker
	queue  string
}

func (s subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	b, name := s.broker, s.queue
	if name == "" {
		name = topic
	}
	described, err := b.describe(name)
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queueNamed(name) != nil {
		return nil, fmt.Errorf("queue %q has a handler already: give the other a queue of its own with SubscriberFor", name)
	}
	q := &queue{Subscription: described, broker: b, topic: topic, out: make(chan *message.Message), holds: map[string]*hold{}}
	q.inPipeline = pipeline.NewQueue(described.Plan, q, watermill.NopLogger{})
	q.source = b.pipeline.Scheduler.NewQueue(scheduler.QueueConfig{
		Name: name, Concurrency: described.Concurrency, Ordered: described.OrderBy != nil,
	}).Open(described.Prefetch)
	b.queues = append(b.queues, q)

	context.AfterFunc(ctx, func() {
		b.mu.Lock()
		b.shutDown()
		b.mu.Unlock()
		for range q.source.Stop() {
			b.carriers.Done()
		}
		b.carriers.Wait()
		close(q.out)
	})
	return q.out, nil
}

func (subscriber) Close() error { return nil }

func (b *broker) queueNamed(name string) *queue {
	if i := slices.IndexFunc(b.queues, func(q *queue) bool { return q.Plan.Queue == name }); i >= 0 {
		return b.queues[i]
	}
	return nil
}

// publisher is a message.Publisher.
type publisher struct{ broker *broker }

func (p publisher) Publish(topic string, messages ...*message.Message) error {
	return pipeline.PublishOutputs(messages, func() error {
		b := p.broker
		b.mu.Lock()
		defer b.mu.Unlock()
		b.published[topic] = append(b.published[topic], messages...)
		for _, q := range b.queues {
			for _, msg := range messages {
				if q.topic == topic {
					published, _ := amqp.DefaultMarshaler{}.Marshal(msg) // It cannot fail.
					q.ready = append(q.ready, amqp091.Delivery{RoutingKey: topic, Headers: published.Headers, Body: slices.Clone(published.Body)})
				}
			}
			q.deliver()
		}
		return nil
	})
}

func (publisher) Close() error { return nil }

// awaitRest returns once nothing more happens until time passes or a handler gives a verdict, or with false when stop is closed.
// Its channel is closed when that has changed.
func (b *broker) awaitRest(stop <-chan struct{}) (changed <-chan struct{}, ok bool) {
	for {
		atRest, changed := b.pipeline.Scheduler.AtRest()
		if atRest && !b.hasVerdictOnItsWay() && !flow.Closed(changed) {
			return changed, true
		}
		select {
		case <-changed:
		case <-stop:
			return nil, false
		}
	}
}

func (b *broker) hasVerdictOnItsWay() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.queues, func(q *queue) bool { return slices.ContainsFunc(q.unacked, (*delivery).hasVerdictOnItsWay) })
}
