package pipeline

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/mover"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/wire"
)

const (
	// renewFrom is the number of returns from which a requeue is made as a copy.
	// It is low, because a client cannot see a policy that sets a low delivery limit.
	renewFrom = 2
	// maxSetAsidePause is the longest pause of a message that is too large to park. Each try sends all of it.
	maxSetAsidePause = 30 * time.Second
)

// RequeueMode is how a message gets its next delivery.
type RequeueMode int

const (
	// Nack leaves it to the broker.
	Nack RequeueMode = iota
	// Copied means that a fresh copy is at the tail of the queue, and the original must be acked.
	Copied
	// InPlace means that the handler must get it again without its leaving the process.
	InPlace
)

func (d *Delivery) pauseAndRequeue(s *attempt.State, event attempt.Event) RequeueMode {
	// Back at the head of its queue, a message that is too large for any copy would block all others.
	setAside := errors.Is(event.RecoverErr, broker.ErrTooLarge) && d.OnOwnChannel
	pause := event.Wait
	if setAside {
		d.Job.SetAside()
		d.setAside++
		pause = backoff.Exponential{Initial: pause, Multiplier: 2, Max: max(pause, maxSetAsidePause)}.After(d.setAside)
	}
	switch {
	case !s.Wait(pause), flow.Closed(s.Message.Nacked()):
		return Nack
	case setAside:
		return InPlace
	}
	live, release := flow.WithoutDeadline(s.Context())
	defer release()
	return d.Requeue(live)
}

// Requeue chooses the mode for a message that has had its pause, and keeps it clear of the queue's delivery limit.
func (d *Delivery) Requeue(ctx context.Context) RequeueMode {
	q := d.Queue
	if q.RetriesInPlace() {
		// A message that holds its key can wait at the tail, and leave the prefetch to the other keys.
		if q.CanWait() && d.Renew(ctx) == nil {
			return Copied
		}
		return InPlace
	}
	// A Nack cannot carry a count of failures.
	counted := d.failures.count > 0
	if !counted && !d.WasReturnedOften() {
		return Nack
	}
	err := d.Renew(ctx)
	switch {
	case err == nil:
		return Copied
	case errors.Is(err, broker.ErrClosed), ctx.Err() != nil:
		return Nack
	case counted:
		return InPlace
	case !q.NearLimit(d.Raw.Headers):
		return Nack
	}
	// A Nack could make the broker drop it. The queue may be full, and only the handler can make room.
	q.logger.Error("Message is held back, because it is near the queue's delivery limit", err, watermill.LogFields{"queue": q.Queue})
	q.NoteStuck(d.id(), "is near the delivery limit, and cannot be renewed", err, 0)
	return InPlace
}

// WasReturnedOften reports whether a requeue is better made with Renew.
func (d *Delivery) WasReturnedOften() bool {
	q, headers := d.Queue, d.Raw.Headers
	// From RabbitMQ 4.3 on, a Nack raises only the second of these counts.
	returns := max(header.Count(headers[header.DeliveryCount]), header.Count(headers[header.AcquiredCount]))
	return q.NearLimit(headers) || q.Queue != "" && !q.RetriesInPlace() && returns >= renewFrom
}

// Renew sends a copy to the tail of the queue, where the broker's count of its returns starts again. The original must then be acked.
func (d *Delivery) Renew(ctx context.Context) error {
	err := d.copyToTail(ctx, nil)
	if q := d.Queue; err == nil && q.Ordered && q.HoldKeys == 0 {
		q.warnReordered.Do(func() {
			q.logger.Error("Messages have gone to the tail of an ordered queue, and their keys may be out of order",
				errors.New("they were near its delivery limit; raise that, and give it in the amqp.Config as x-delivery-limit"),
				watermill.LogFields{"queue": q.Queue})
		})
	}
	return err
}

// RenewAll renews deliveries that no handler has, in their order, and calls renewed for each whose copy is confirmed.
// It does not wait for one confirm before it sends the next copy, and sends no more once a copy has failed.
func (q *Queue) RenewAll(ctx context.Context, deliveries []amqp.Delivery, renewed func(tag uint64)) {
	var confirms sync.WaitGroup
	defer confirms.Wait()
	var failed atomic.Bool
	for i := 0; i < len(deliveries) && !failed.Load(); i++ {
		sent := make(chan struct{})
		d := &Delivery{Raw: deliveries[i], Queue: q, sent: sync.OnceFunc(func() { close(sent) })}
		confirms.Go(func() {
			defer d.sent()
			if d.Renew(ctx) != nil {
				failed.Store(true)
				return
			}
			renewed(d.Raw.DeliveryTag)
		})
		<-sent
	}
}

// renewIfNearLimit covers whatever has returned the message: a consumer timeout, a crash or a restart.
// One that cannot be renewed is handled as usual.
func (d *Delivery) renewIfNearLimit() bool {
	if d.Forwarded {
		return false
	}
	q, s := d.Queue, &d.state
	if !q.needsRenewal(d.Raw.Headers) || flow.Closed(s.Message.Acked()) {
		return false
	}
	live, release := flow.WithoutDeadline(s.Context())
	defer release()
	return d.Renew(live) == nil
}

// needsRenewal is true for a message near the limit, and for the returned messages that follow it.
// Otherwise one with a lower count could stop the handler while others reach the limit behind it, in the prefetch.
func (q *Queue) needsRenewal(headers amqp.Table) bool {
	returns := header.Count(headers[header.DeliveryCount])
	if q.NearLimit(headers) || q.IsDueEarly(returns) {
		q.renewing.Store(!q.Ordered)
		return true
	}
	if q.renewing.Load() && returns == 0 {
		q.renewing.Store(false)
	}
	return q.renewing.Load()
}

// IsDueEarly reports whether RenewsEarly calls for renewal after this many returns, which is at a quarter of the limit.
// A message that was due can end up behind fresh copies, and is then returned until those are due too. That doubles its count, which must stay below the limit.
func (q *Queue) IsDueEarly(returns int) bool {
	return q.RenewsEarly && !q.IsStream() && returns >= max(q.AllowedReturns()/4, 1)
}

// makeWayForNextProbe is GiveWay for a probe that has failed, which is marked as one.
// An ordered message stays in the process, and makes way by asking for its next call after the other keys.
func (d *Delivery) makeWayForNextProbe(s *attempt.State) (copied bool) {
	if d.Queue.Ordered {
		if s.ProbedAt = s.Clock.Now(); d.Job.BlocksSource() {
			d.noteStuckProbe(errors.New("every key in the prefetch has failed as the probe"))
		}
		return false
	}
	live, release := flow.WithoutDeadline(s.Context())
	defer release()
	return d.GiveWay(live, s.Clock.Now())
}

// GiveWay sends a probe's copy behind the messages of every priority, and reports whether it could. The original must then be acked.
// failedAt is zero for a probe that was only requeued.
func (d *Delivery) GiveWay(ctx context.Context, failedAt time.Time) bool {
	// On RabbitMQ 4.3 a message without a priority outranks the lowest. Most have none, and their backlog would starve a lowered copy.
	// So a probe with none is lowered only when it comes round again.
	lowest := d.Queue.LowestPriority()
	lowers := wire.Priority(&d.Raw) > 0 || lowest > 0 && wire.IsReturning(d.Raw.Headers)
	probe := d.tailCopy(func(headers amqp.Table) {
		if lowers {
			wire.SetPriorityAside(headers, &d.Raw)
		}
		if !failedAt.IsZero() {
			headers[header.ProbedAt] = failedAt.UTC().Format(time.RFC3339Nano)
		}
	})
	if lowers {
		probe.Priority = lowest
	}
	_, err := d.move(ctx, probe)
	if err != nil && !flow.Closed(d.Stopping) && !flow.Cancelled(ctx) {
		d.noteStuckProbe(err)
	}
	return err == nil
}

func (d *Delivery) noteStuckProbe(cause error) {
	d.Queue.logger.Error("A failed probe cannot make way for the next message; if the fault is its own, ParkProbe gets past it", guard.Loggable(cause),
		watermill.LogFields{"handler_name": d.state.Handler, "queue": d.Queue.Queue, "message_uuid": text.Line(d.id(), 255)})
}

// Detain sends a copy to the side queue of the crash limit, with its count of crashes.
func (d *Delivery) Detain(ctx context.Context, crashes int) error {
	_, err := d.move(ctx, mover.Copy{To: d.Queue.Suspects(), Edit: func(headers amqp.Table) {
		d.carryParkedState(headers)
		headers[header.Crashes] = int64(crashes)
		if !d.Queue.IsParking {
			headers[header.Queue] = d.Queue.Queue
		}
	}})
	return err
}

// HandBack is Renew for a suspect, which keeps its count of crashes.
func (d *Delivery) HandBack(ctx context.Context, crashes int) error {
	return d.copyToTail(ctx, func(headers amqp.Table) { headers[header.Crashes] = int64(crashes) })
}

func (d *Delivery) copyToTail(ctx context.Context, edit func(amqp.Table)) error {
	_, err := d.move(ctx, d.tailCopy(edit))
	return err
}

func (d *Delivery) tailCopy(edit func(amqp.Table)) mover.Copy {
	return mover.Copy{To: d.Queue.Home(), Edit: func(headers amqp.Table) {
		d.carryParkedState(headers)
		d.failures.write(headers)
		if edit != nil {
			edit(headers)
		}
	}}
}

// carryParkedState is for a copy, which has no x-death. That may have been the only record that the message is or was parked.
func (d *Delivery) carryParkedState(headers amqp.Table) {
	if q := d.Queue; q.IsParking {
		wire.ParkedFailure(d.Raw.Headers).Write(headers)
	} else if wire.WasParked(d.Raw.Headers, q.Queue) {
		header.ResetBudget(headers)
	}
}
