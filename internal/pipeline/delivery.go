package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/internal/wire"
)

// Delivery is one arrival of a message. An intake fills in its exported fields, and attaches it to the message.
type Delivery struct {
	Raw   amqp091.Delivery
	Queue *Queue
	// Message is what the intake hands to the router, and gets the verdict on. Decode sets it.
	Message *message.Message
	// Fault is why the handler must not see the message. Message is then only a stand-in.
	Fault error
	// Replaced is set if the intake has put a copy in the queue, and the handler need not see this one.
	Replaced bool

	// Job and Source are set by an intake that lets the scheduler choose what goes to the router. The pipeline supplies any other's.
	Job    *scheduler.Job
	Source *scheduler.Source
	// OnOwnChannel is set if the intake can reject the message, and can take others while it stays unsettled.
	OnOwnChannel bool
	// Forwarded is set for a message from a partition or a held key's queue, where the work queue's delivery limit does not apply.
	Forwarded bool
	// Hold is set if the message is to hold its key when it is parked, or waits in the broker.
	Hold Hold
	// BeforeCall, if set, is called when the scheduler has allowed a call of the handler.
	BeforeCall func()
	// These go to attempt.State, which explains them.
	Stopping   <-chan struct{}
	Capacity   int
	BeforeWait func()

	// Trace is set by the policy's Tracer, at each attempt.
	Trace atomic.Pointer[Trace]

	carrier           carrier
	claimed, rejected atomic.Bool
	// faultClaimed is closed when a stand-in has reached the middleware.
	faultClaimed chan struct{}
	owedPause    atomic.Int64
	foreign      bool
	// sent, if set, is called when a copy of the delivery is on its way to the broker.
	sent func()

	// The rest is set when the pipeline claims the delivery.
	handler *handler
	state   attempt.State
	// retries counts the message's rounds in earlier deliveries, and setAside how often it was too large to park.
	retries, setAside int
	timedOut          bool
	outputs           outputs
	commit            atomic.Pointer[commit]
	failures          requeuedFailures
}

// carrier is a context that takes a Delivery from its intake to the middleware.
type carrier struct {
	context.Context
	delivery *Delivery
}

type carrierKey struct{}

func (c *carrier) Value(key any) any {
	if key == (carrierKey{}) {
		return c.delivery
	}
	return c.Context.Value(key)
}

// Attach gives the message a context, derived from ctx, by which the middleware finds d.
func (d *Delivery) Attach(ctx context.Context) {
	if d.carrier = (carrier{ctx, d}); d.Fault != nil {
		d.faultClaimed = make(chan struct{})
	}
	d.Message.SetContext(&d.carrier)
}

// Attached returns the delivery of msg, or nil. Some Pub/Subs carry a context on to the messages that a handler
// publishes, so a delivery that is being handled belongs to its own message alone.
func Attached(msg *message.Message) *Delivery {
	d, _ := msg.Context().Value(carrierKey{}).(*Delivery)
	if d != nil && (d.Message == msg || !d.claimed.Load() && d.Message.UUID == msg.UUID) {
		return d
	}
	return nil
}

// RawFrom returns the AMQP delivery that a context under the middleware belongs to, or nil.
func RawFrom(ctx context.Context) *amqp091.Delivery {
	if _, d := deliveryIn(ctx); d != nil && !d.foreign {
		return &d.Raw
	}
	return nil
}

func deliveryIn(ctx context.Context) (*attempt.State, *Delivery) {
	s := attempt.StateFrom(ctx)
	if s == nil {
		return nil, nil
	}
	d, _ := s.Owner.(*Delivery)
	return s, d
}

// OwePause sets the pause that the intake must make if the router nacks the message.
func (d *Delivery) OwePause(pause time.Duration) { d.owedPause.Store(int64(pause)) }

// OwedPause returns that pause. It is 0 if the pipeline has made it, and asked for the Nack itself.
func (d *Delivery) OwedPause() time.Duration { return time.Duration(d.owedPause.Load()) }

// Rejected reports whether the message's Ack stands for a basic.reject.
func (d *Delivery) Rejected() bool { return d.rejected.Load() }

// AwaitClaim reports whether a stand-in reaches the middleware in time. Outer middleware may have acked it on its way there.
func (d *Delivery) AwaitClaim(patience time.Duration) bool {
	return !flow.Sleep(patience, d.faultClaimed)
}

// claim returns the delivery of a message that has reached the middleware, ready for its first attempt. Its job must exit afterwards.
func (p *Pipeline) claim(msg *message.Message) *Delivery {
	ctx := msg.Context()
	h := p.handler(message.HandlerNameFromCtx(ctx))
	d := Attached(msg)
	if d == nil {
		d = p.foreignDelivery(msg, h)
	}
	d.handler = h
	if d.Job == nil {
		d.Job, d.Source = new(scheduler.Job), d.Queue.sourceFor(h, p.Scheduler, d.Capacity)
	}
	d.Source.Enter(d.Job, h.calls, d.id())
	if !d.claimed.Swap(true) && d.faultClaimed != nil {
		close(d.faultClaimed)
	}
	d.OwePause(h.RequeuePause)
	if d.Fault != nil {
		d.fillIn(msg)
	}

	s := &d.state
	s.Stopping, s.Job, s.Capacity = d.Stopping, d.Job, d.Capacity
	s.Clock, s.Reporter, s.Owner, s.BeforeWait = p.config.Clock, h.reporter, d, d.BeforeWait
	s.CanMakeWay, s.IsUnavailable = d.Queue.CanWait() || d.Queue.Ordered, h.IsUnavailable
	if limit := h.calls.MaxCalls; limit > 0 {
		s.Capacity = min(cmp.Or(s.Capacity, limit), limit)
	}
	// Nothing will bring back a message that outer middleware has acked, so it runs although that has ended its context.
	if flow.Closed(msg.Acked()) {
		ctx, s.Stopping = context.WithoutCancel(ctx), nil
	}
	s.Begin(ctx, msg)
	d.readCounts()
	// Decode has made a copy of the body. If nothing has changed that since, the first attempt can have it.
	if body := d.Raw.Body; !d.foreign && len(body) > 0 && bytes.Equal(msg.Payload, body) && &msg.Payload[0] != &body[0] {
		s.SparePayload = body
	}
	return d
}

// readCounts takes from the headers how far earlier deliveries have come.
func (d *Delivery) readCounts() {
	s, headers := &d.state, d.Raw.Headers
	s.Attempts, s.InRound = 0, 0
	if !d.Queue.IsParking && wire.WasParked(headers, d.Queue.Queue) {
		return // Whoever has moved it back, it gets a fresh budget.
	}
	d.retries = header.Count(headers[header.RetryCount])
	if !wire.IsReturning(headers) {
		return
	}
	s.Attempts = header.Count(headers[header.Attempts])
	s.FirstFailedAt, s.ProbedAt = header.Time(headers[header.FirstFailedAt]), header.Time(headers[header.ProbedAt])
	if d.handler.waitsInBroker(d.Queue) {
		s.InRound = min(header.Count(headers[header.RoundAttempts]), d.handler.brokered.MaxAttempts-1)
	}
}

// foreignDelivery lets another Pub/Sub's message be parked in RabbitMQ, as Watermill's marshaler would publish it.
func (p *Pipeline) foreignDelivery(msg *message.Message, h *handler) *Delivery {
	topic := message.SubscribeTopicFromCtx(msg.Context())
	h.foreignOnce.Do(func() {
		h.foreign = p.config.ForeignQueue(topic)
		if name := message.SubscriberNameFromCtx(msg.Context()); name == "amqp.Subscriber" || name == "preset.Subscriber" {
			p.config.Logger.Error("Messages are treated as another Pub/Sub's, with no delayed retry and no guard of the delivery limit",
				errors.New("the subscriber lacks Preset.Config, or middleware before the preset's passes on a copy of the message"),
				watermill.LogFields{"handler_name": h.name})
		}
	})
	published, _ := amqp.DefaultMarshaler{}.Marshal(msg) // It cannot fail.
	return &Delivery{
		Raw:   amqp091.Delivery{RoutingKey: topic, Headers: published.Headers, Body: published.Body},
		Queue: h.foreign, Message: msg, foreign: true,
	}
}
