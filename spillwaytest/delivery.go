package spillwaytest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/recoverer"
)

// delivery is a message from its queue to its verdict.
type delivery struct {
	pipeline.Delivery
	job  scheduler.Job
	from *queue

	// inMiddleware lasts until the pipeline has returned, and has reported what became of any outputs.
	inMiddleware sync.WaitGroup
	reported     chan struct{}
	outcome      atomic.Pointer[attempt.Event]
	// kept is the handler's own copy, while the pipeline waits for a verdict on that.
	kept atomic.Pointer[message.Message]

	// These are under the broker's lock.
	parkedAs *amqp091.Delivery
	moved    bool
}

type deliveryKey struct{}

func deliveryIn(ctx context.Context) *delivery {
	d, _ := ctx.Value(deliveryKey{}).(*delivery)
	return d
}

func (q *queue) newDelivery(raw amqp091.Delivery) *delivery {
	d := &delivery{from: q, reported: make(chan struct{}, 1)}
	d.Raw, d.Queue, d.Job, d.Source = raw, q.inPipeline, &d.job, q.source
	d.Stopping, d.Capacity, d.OnOwnChannel = q.broker.ctx.Done(), q.Prefetch, q.Plan.HoldKeys == 0
	d.Decode(amqp.DefaultMarshaler{})
	d.job.ID, d.job.Carrier, d.job.Owner = d.RawID(), d, d
	if q.OrderBy != nil {
		d.job.Key = d.Key(q.OrderBy, amqp.DefaultMarshaler{})
	}
	return d
}

// middleware is the pipeline's, with the means to tell when that is done with a delivery.
func (b *broker) middleware(h message.HandlerFunc) message.HandlerFunc {
	inner := b.pipeline.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		d := deliveryIn(msg.Context())
		if d != nil && len(d.reported) > 0 {
			<-d.reported // That was a requeue in the process.
		}
		produced, err := h(msg)
		if d != nil && err == nil && attempt.IsManual(msg.Context()) {
			d.kept.Store(msg)
		}
		return produced, err
	})
	return func(msg *message.Message) (produced []*message.Message, err error) {
		d := deliveryIn(msg.Context())
		if d == nil || d.Message != msg {
			return inner(msg)
		}
		d.inMiddleware.Add(1)
		defer func() {
			if len(produced) == 0 {
				d.inMiddleware.Done()
				return
			}
			go func() {
				defer d.inMiddleware.Done()
				<-d.reported
			}()
		}()
		return inner(msg)
	}
}

// noteOutcome is an observer.
func noteOutcome(event attempt.Event) {
	d := deliveryIn(event.Message.Context())
	if d == nil || event.Outcome == recoverer.Resumed {
		return
	}
	if d.kept.Store(nil); event.Outcome == recoverer.Paused || event.Outcome == recoverer.Retried {
		return
	}
	d.outcome.Store(&event)
	select {
	case d.reported <- struct{}{}:
	default:
	}
}

func (d *delivery) hasVerdictOnItsWay() bool {
	kept := d.kept.Load()
	return kept != nil && (flow.Closed(kept.Acked()) || flow.Closed(kept.Nacked()))
}

// Carry takes the message to the router, and does with its verdict what the subscriber and the broker would.
func (d *delivery) Carry() (next scheduler.Carrier) {
	q, b := d.from, d.from.broker
	defer b.carriers.Done()
	// The pipeline would take a deadline for that of each attempt.
	ctx, cancel := context.WithCancel(context.WithValue(context.WithoutCancel(b.ctx), deliveryKey{}, d))
	defer cancel()
	defer context.AfterFunc(b.ctx, cancel)()

	acked := b.ctx.Err() == nil && d.dispatch(ctx)
	if pause := d.OwedPause(); !acked && pause > 0 {
		d.job.BackOff(ctx, nil, pause, scheduler.BeforeRequeue)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if q.forget(d); acked {
		d.settle()
	} else {
		d.Raw.Redelivered = true
		q.ready = slices.Concat([]amqp091.Delivery{d.Raw}, q.recall(d.job.Key), q.ready)
	}
	// The next message arrives first, so that the scheduler is not at rest in between.
	q.deliver()
	return d.job.Leave(nil)
}

func (d *delivery) dispatch(ctx context.Context) (acked bool) {
	d.OwePause(d.from.broker.pipeline.RequeuePause())
	d.from.offerHold(d)
	d.Attach(ctx)
	d.from.out <- d.Message
	select {
	case <-d.Message.Acked():
	case <-d.Message.Nacked():
	}
	d.inMiddleware.Wait()
	return flow.Closed(d.Message.Acked())
}

// settle is for a message that is acked. It is called with the broker's lock.
func (d *delivery) settle() {
	q, b := d.from, d.from.broker
	if d.Rejected() {
		d.parkedAs = &d.Raw
	}
	if event := d.outcome.Load(); d.parkedAs != nil && event != nil {
		b.parked = append(b.parked, parkedCopy{from: q, raw: *d.parkedAs, Parked: Parked{
			Message: attempt.Clone(context.Background(), event.Message), Queue: q.Plan.Queue,
			Destination: event.Destination, Kind: event.Kind, Err: event.Err, Attempts: event.Attempts,
		}})
	}
	q.updateHold(d)
}
