package stock

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"weak"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/pipeline"
)

// arrival is a delivery on one of the subscriber's channels.
type arrival struct {
	pipeline.Delivery
	channel *channel
	// left, under inTransit's lock, is set once it is no longer among the latest there.
	left bool
}

type marshaler struct {
	amqp.Marshaler
	source *source
}

// Unmarshal is where a delivery enters.
func (m marshaler) Unmarshal(raw amqp091.Delivery) (*message.Message, error) {
	// The subscriber reads this from a closed Go channel. Nacking it fails, and that makes it subscribe again.
	if raw.Acknowledger == nil && raw.Headers == nil && raw.Body == nil {
		return nil, errors.New("the consumer was cancelled, or its channel closed")
	}
	c := m.source.channelOf(raw.Acknowledger)
	a := &arrival{channel: c}
	a.Raw, a.Queue, a.Stopping, a.Capacity = raw, c.knownQueue(), c.ended, 1
	a.Decode(m.Marshaler)

	switch {
	case a.Fault != nil && !flow.Closed(c.guarded):
		if err := c.probeForMiddleware(a); err != nil {
			return nil, err
		}
	case m.source.stream.isRepeat(a):
		a.skip()
	default:
		c.paceOuterNacks(a)
	}
	msg := a.Message
	inTransit.put(a)
	c.latest.Swap(a).leaveToCollector()
	// On a live channel, the next delivery or the channel's end lets go of the message.
	if _, live := raw.Acknowledger.(*amqp091.Channel); !live || flow.Closed(c.ended) {
		a.leaveToCollector()
	}
	return msg, nil
}

// skip has the message acked and not handled. The marshaler must return one, or the subscriber would nack.
func (a *arrival) skip() {
	a.Replaced = true
	a.Message.Ack()
}

// Intercept goes before the pipeline's middleware, and attaches its delivery to each message of Watermill's subscriber.
func Intercept(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		if pipeline.Attached(msg) != nil {
			return next(msg)
		}
		if a := inTransit.take(msg); a != nil {
			a.Queue = a.channel.queueFor(message.SubscribeTopicFromCtx(msg.Context()))
			if u := a.channel.subscription.Load(); u != nil {
				u.returns.noteArrival(a.Raw.Headers)
				if !a.Replaced && flow.Closed(msg.Acked()) && !u.ackedAhead.Swap(true) {
					a.channel.source.Logger.Error("No pause can stop this queue", errAckedAhead, watermill.LogFields{"queue": u.queue.Queue})
				}
			}
			if a.Fault != nil && flow.Closed(msg.Nacked()) {
				return nil, context.Canceled // A probe, nacked in advance to detect this middleware.
			}
			a.Attach(msg.Context())
			a.channel.clock.start()
			defer a.channel.clock.stop(a.channel.source.AMQP.Consume.Qos.PrefetchCount)
		}
		return next(msg)
	}
}

// inTransit takes a delivery from the marshaler to the middleware, past the subscriber, which replaces the message's context.
var inTransit = transit{latest: map[*message.Message]*arrival{}}

// transit holds each channel's latest message by its pointer, which is quick. An earlier one may never arrive,
// as when its handler lacks the middleware, and is held weakly.
type transit struct {
	mu      sync.Mutex
	latest  map[*message.Message]*arrival
	earlier sync.Map // of weak.Pointer[message.Message] to *arrival
}

func (t *transit) put(a *arrival) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest[a.Message] = a
}

func (t *transit) take(msg *message.Message) *arrival {
	t.mu.Lock()
	a := t.latest[msg]
	if a != nil {
		a.left = true
		delete(t.latest, msg)
	}
	t.mu.Unlock()
	if a != nil {
		return a
	}
	if held, ok := t.earlier.LoadAndDelete(weak.Make(msg)); ok {
		a = held.(*arrival)
		a.Message = msg
	}
	return a
}

// leaveToCollector holds a weakly from now on, unless it has reached the middleware. It takes a nil arrival too.
func (a *arrival) leaveToCollector() {
	if a == nil {
		return
	}
	t := &inTransit
	t.mu.Lock()
	defer t.mu.Unlock()
	if a.left {
		return
	}
	msg := a.Message
	key := weak.Make(msg)
	a.Message, a.left = nil, true
	delete(t.latest, msg)
	t.earlier.Store(key, a)
	runtime.AddCleanup(msg, func(key weak.Pointer[message.Message]) { inTransit.earlier.Delete(key) }, key)
}
