package spillwaytest

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/bridge"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/recoverer"
)

// restPatience is how long, in real time, one step of a story may keep its handlers busy.
const restPatience = 30 * time.Second

// Story runs your own router on several messages, with no broker and on a clock that only [Story.Advance] moves.
//
// Each step returns once all has happened that can happen at that time. Call the steps from the test's goroutine.
// A step that makes no sense, such as the replay of a message that is not parked, fails the test.
type Story struct {
	t      testing.TB
	broker *broker
}

// Parked is a message in a parking queue.
type Parked struct {
	Message *message.Message
	// Queue is where it failed, and Destination where it is parked.
	Queue, Destination string
	// Kind, Err and Attempts say how it failed.
	Kind     recoverer.Kind
	Err      error
	Attempts int
}

// HeldKey is a key whose later messages wait for one that is parked, or waits for a retry.
type HeldKey struct {
	Key string
	// By is the UUID of that message, and Behind has those of the later ones, in order.
	By     string
	Behind []string
}

// Story begins a story under the Kit's Settings and Options. Its other fields are for [Kit.Run].
// Build the router on the story's middleware, subscriber and publisher in place of the preset's, and then call [Story.Start].
func (k Kit) Story(t testing.TB) *Story {
	t.Helper()
	described, err := k.describe("work")
	if err != nil {
		t.Fatal(err)
	}
	b := newBroker(context.Background(), described.Pipeline, k.describe)
	t.Cleanup(b.shutDown)
	return &Story{t: t, broker: b}
}

func (k Kit) describe(queue string) (bridge.Subscription, error) {
	return bridge.NewSubscription(k.Settings, k.Options, queue)
}

// Middleware takes the place of Preset.Middleware.
func (s *Story) Middleware(h message.HandlerFunc) message.HandlerFunc { return s.broker.middleware(h) }

// Subscriber takes the place of the preset's. Each topic has a queue of the same name.
func (s *Story) Subscriber() message.Subscriber { return subscriber{broker: s.broker} }

// SubscriberFor returns a subscriber for one handler, whose queue has this name and gets every message of the handler's topic.
func (s *Story) SubscriberFor(queue string) message.Subscriber { return subscriber{s.broker, queue} }

// Publisher takes the place of the preset's. What handlers publish to a topic reaches the handlers of that topic.
func (s *Story) Publisher() message.Publisher { return publisher{s.broker} }

// Start runs the router until the end of the test.
func (s *Story) Start(router *message.Router) {
	s.t.Helper()
	closed := make(chan error, 1)
	go func() { closed <- router.Run(s.broker.ctx) }()
	select {
	case <-router.Running():
	case err := <-closed:
		s.t.Fatalf("the router did not start: %v", err)
	}
	s.t.Cleanup(func() {
		s.broker.shutDown()
		if err := <-closed; err != nil {
			s.t.Errorf("the router did not close: %v", err)
		}
	})
}

// Publish sends copies of the messages to a topic that the router has subscribed to.
func (s *Story) Publish(topic string, messages ...*message.Message) {
	s.t.Helper()
	s.step(func(b *broker) {
		if b.ctx.Err() != nil {
			s.t.Fatal("the story is over: the router, or one of its handlers, has been stopped")
		}
		if !slices.ContainsFunc(b.queues, func(q *queue) bool { return q.topic == topic }) {
			s.t.Fatalf("no handler has subscribed to %q: has Start been called?", topic)
		}
	})
	_ = s.Publisher().Publish(topic, messages...) // It cannot fail.
	s.awaitRest()
}

// Advance lets time pass. Retries, probes, batches and rate limits fall due on the way, in their order.
func (s *Story) Advance(d time.Duration) {
	s.t.Helper()
	until := s.broker.clock.Now().Add(max(d, 0))
	for s.awaitRest(); s.broker.clock.step(until); {
		s.awaitRest()
	}
}

// Pause is Preset.Pause.
func (s *Story) Pause(handler string) {
	s.t.Helper()
	s.broker.pipeline.Handler(handler).Pause()
	s.awaitRest()
}

// Resume is Preset.Resume.
func (s *Story) Resume(handler string) {
	s.t.Helper()
	s.broker.pipeline.Handler(handler).Resume()
	s.awaitRest()
}

// Replay sends the parked message with this UUID back to its queue, with a fresh budget of attempts.
func (s *Story) Replay(uuid string) {
	s.t.Helper()
	s.replay(uuid, func(*amqp091.Delivery) {})
}

// ReplayEdited is [Story.Replay] with another payload.
func (s *Story) ReplayEdited(uuid string, payload []byte) {
	s.t.Helper()
	s.replay(uuid, func(raw *amqp091.Delivery) { raw.Body = slices.Clone(payload) })
}

func (s *Story) replay(uuid string, edit func(*amqp091.Delivery)) {
	s.t.Helper()
	s.step(func(*broker) {
		parked := s.takeParked(uuid)
		copied, _ := wire.Copy(parked.raw, frameSize, func(headers amqp091.Table) { header.ResetBudget(headers) })
		raw := amqp091.Delivery{RoutingKey: parked.Queue, Headers: copied.Headers, Body: copied.Body}
		edit(&raw)
		if held := parked.from.holds[header.String(raw.Headers[header.HeldKey])]; held != nil && held.id == parked.from.holdIDOf(&raw) {
			held.replayed = true
		}
		parked.from.ready = append(parked.from.ready, raw)
		parked.from.deliver()
	})
}

// Drop deletes the parked message with this UUID, which releases the key that it holds.
func (s *Story) Drop(uuid string) {
	s.t.Helper()
	s.step(func(*broker) {
		parked := s.takeParked(uuid)
		parked.from.release(header.String(parked.raw.Headers[header.HeldKey]), parked.from.holdIDOf(&parked.raw))
		parked.from.deliver()
	})
}

func (s *Story) takeParked(uuid string) parkedCopy {
	s.t.Helper()
	b := s.broker
	i := slices.IndexFunc(b.parked, func(parked parkedCopy) bool { return parked.Message.UUID == uuid })
	if i < 0 {
		s.t.Fatalf("no parked message has the UUID %q", uuid)
	}
	parked := b.parked[i]
	b.parked = slices.Delete(b.parked, i, i+1)
	return parked
}

// Parked returns what is in the parking queues, oldest first. A recoverer of your own parks elsewhere.
func (s *Story) Parked() (all []Parked) {
	s.t.Helper()
	s.step(func(b *broker) {
		for _, parked := range b.parked {
			all = append(all, parked.Parked)
		}
	})
	return all
}

// Held returns the held keys of a queue, sorted.
func (s *Story) Held(queue string) (all []HeldKey) {
	s.t.Helper()
	s.step(func(*broker) {
		holds := s.queueNamed(queue).holds
		for _, key := range slices.Sorted(maps.Keys(holds)) {
			all = append(all, HeldKey{Key: key, By: holds[key].uuid, Behind: uuidsOf(holds[key].followers)})
		}
	})
	return all
}

// Pending returns the UUIDs of a queue's messages that wait for a retry, their key, a batch, a verdict or the end of a pause.
// Those behind a held key are in [Story.Held] instead.
func (s *Story) Pending(queue string) (uuids []string) {
	s.t.Helper()
	s.step(func(*broker) { uuids = uuidsOf(s.queueNamed(queue).pending()) })
	return uuids
}

// Published returns every message that has been published to a topic, by the test or by a handler.
func (s *Story) Published(topic string) (all []*message.Message) {
	s.t.Helper()
	s.step(func(b *broker) { all = slices.Clone(b.published[topic]) })
	return all
}

func (s *Story) queueNamed(name string) *queue {
	s.t.Helper()
	q := s.broker.queueNamed(name)
	if q == nil {
		s.t.Fatalf("no handler consumes the queue %q", name)
	}
	return q
}

func uuidsOf(deliveries []amqp091.Delivery) (uuids []string) {
	for _, raw := range deliveries {
		uuids = append(uuids, header.String(raw.Headers[amqp.DefaultMessageUUIDHeaderKey]))
	}
	return uuids
}

// step calls do with the broker's lock, between two rests.
func (s *Story) step(do func(*broker)) {
	s.t.Helper()
	s.awaitRest()
	func() {
		s.broker.mu.Lock()
		defer s.broker.mu.Unlock()
		do(s.broker)
	}()
	s.awaitRest()
}

func (s *Story) awaitRest() {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), restPatience)
	defer cancel()
	if _, ok := s.broker.awaitRest(ctx.Done()); ok {
		return
	}
	var busy []scheduler.MessageStatus
	for _, status := range s.broker.pipeline.Scheduler.Status() {
		if status.Oldest != nil {
			busy = append(busy, *status.Oldest)
		}
	}
	s.t.Fatalf("the router is still busy after %s of real time, with %v", restPatience, busy)
}
