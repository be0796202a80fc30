package preset

import (
	"context"
	"maps"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/consumer"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/wire"
)

// DeliveryFromCtx returns the AMQP delivery behind a message: its properties, its headers with their types,
// its route and its redelivered flag. After a retry or a replay, the route is still the first one.
// It takes the message's context, and reports false outside [Preset.Middleware] and for another Pub/Sub's message.
//
// The result has no body, which is the message's payload, and cannot be acked. Do not change values nested in its headers.
func DeliveryFromCtx(ctx context.Context) (amqp091.Delivery, bool) {
	d := deliveryIn(ctx)
	if d == nil || d.source == nil {
		return amqp091.Delivery{}, false
	}
	view := wire.Restore(*d.raw)
	view.Acknowledger, view.Body, view.Headers = nil, nil, maps.Clone(view.Headers)
	return view, true
}

// delivery is what the preset knows about a message.
type delivery struct {
	preset *Preset
	raw    *amqp091.Delivery
	// fault is why the handler must not see the message.
	fault error

	// source and channel are nil for another Pub/Sub's message, and own for any but a Subscriber's.
	source  *source
	channel *channelState
	own     *consumer.Delivery

	// replaced is true if a copy has taken its place, and the handler need not see it.
	replaced bool
	// pauseOnNack is the time.Duration that the channel's next message waits if this one is nacked.
	pauseOnNack atomic.Int64

	// The rest is complete once the middleware has claimed the delivery.
	claimed bool
	handler string
	route   *route
	pause   time.Duration
	state   flow.State

	forget runtime.Cleanup
}

type deliveryKey struct{}

func deliveryIn(ctx context.Context) *delivery {
	d, _ := ctx.Value(deliveryKey{}).(*delivery)
	return d
}

func (d *delivery) attach(ctx context.Context, msg *message.Message) {
	msg.SetContext(context.WithValue(ctx, deliveryKey{}, d))
}

// inTransit takes a delivery from the marshaler to the middleware, past Watermill's subscriber, which replaces
// the message's context. The keys are weak, because a message that is dropped at shutdown never arrives.
var inTransit sync.Map // of weak.Pointer[message.Message] to *delivery

func (d *delivery) sendWith(msg *message.Message) {
	key := weak.Make(msg)
	d.forget = runtime.AddCleanup(msg, func(key weak.Pointer[message.Message]) { inTransit.Delete(key) }, key)
	inTransit.Store(key, d)
}

// claim finds the delivery of a message that has reached the middleware, and attaches it to the message's context.
func (p *Preset) claim(msg *message.Message) *delivery {
	ctx := msg.Context()
	handler, topic := message.HandlerNameFromCtx(ctx), message.SubscribeTopicFromCtx(ctx)

	// Some Pub/Subs carry a context on to the next handler, whose message is another one.
	d := deliveryIn(ctx)
	if d != nil && d.claimed && d.handler == handler {
		return d
	}
	if d == nil || d.claimed {
		if sent, ok := inTransit.LoadAndDelete(weak.Make(msg)); ok {
			d = sent.(*delivery)
			d.forget.Stop()
			d.route = d.source.routeOf(topic)
		} else {
			d = p.foreignDelivery(msg, topic)
		}
		d.attach(ctx, msg)
	}
	d.claimed, d.handler = true, handler
	d.state.Shielded = true

	if wire.IsReturning(d.raw.Headers) {
		d.state.Attempts = header.Count(d.raw.Headers[header.Attempts])
		d.state.FirstFailedAt = header.Time(d.raw.Headers[header.FirstFailedAt])
	}
	d.state.Attach(msg)
	return d
}

// foreignDelivery lets another Pub/Sub's message be parked in RabbitMQ, as Watermill's marshaler would publish it.
func (p *Preset) foreignDelivery(msg *message.Message, topic string) *delivery {
	published, _ := amqp.DefaultMarshaler{}.Marshal(msg) // it cannot fail
	return &delivery{
		preset: p,
		raw:    &amqp091.Delivery{RoutingKey: topic, Headers: published.Headers, Body: published.Body},
		route:  routeWithoutQueue(p.settings.Topology, topic),
	}
}
