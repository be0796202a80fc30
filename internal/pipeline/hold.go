package pipeline

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/mover"
	"github.com/spillway/spillway/recoverer"
)

// Hold is the intake's promise to keep a key's later messages back, should this message leave the queue unhandled.
type Hold interface {
	// CheckLimit returns an error if no further key can be held.
	CheckLimit() error
	// Reserve is CheckLimit that also keeps the room for this key. pastLimit is for a message that an operator has had parked.
	Reserve(pastLimit bool) error
	// Mark returns that by which the intake will know the message's copy.
	Mark() header.HoldMark
	// Moved says where the message's copy is. A copy that is not parked comes back by itself.
	Moved(destination string, parked bool)
}

// hold returns nil for a message that is acked, since its key has gone on already.
func (d *Delivery) hold() Hold {
	if d.Hold == nil || flow.Closed(d.Message.Acked()) {
		return nil
	}
	return d.Hold
}

// moveAndHold is the mover's Move for a message that will hold its key.
func (d *Delivery) moveAndHold(hold Hold, c mover.Copy, move func(mover.Copy) (string, error)) (dropped string, err error) {
	if err := hold.Reserve(d.state.ParkedByOperator); err != nil {
		return "", err
	}
	edit := c.Edit
	c.Edit = func(headers amqp.Table) {
		edit(headers)
		hold.Mark().Write(headers)
	}
	if dropped, err = move(c); err == nil {
		hold.Moved(c.To.Queue, c.To.Work == "")
	}
	return dropped, err
}

// withHoldMarks lets the copy that a user's recoverer makes be known again, if that keeps the message's metadata.
func withHoldMarks(next recoverer.Recoverer) recoverer.Recoverer {
	return recoverer.Func(func(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
		if _, d := deliveryIn(ctx); d.hold() != nil {
			marks := amqp.Table{}
			d.Hold.Mark().Write(marks)
			failure.Message = failure.Message.CopyWithContext()
			for name, value := range marks {
				failure.Message.Metadata.Set(name, header.String(value))
			}
		}
		return next.Recover(ctx, failure)
	})
}

// holdIfCopied covers a user's recoverer, which makes a copy of its own. The intake knows that copy by its marks, or else by its content.
func (d *Delivery) holdIfCopied(event attempt.Event) {
	parked := event.Outcome == recoverer.Republished || event.Outcome == recoverer.Rejected
	if hold := d.hold(); hold != nil && (parked || event.Outcome == recoverer.Delayed) {
		hold.Moved(event.Destination, parked)
	}
}

// pauseAtHoldLimit takes a failure for an outage if the message could not hold its key.
// When that many keys have failed, the fault is more likely the service's than one more message's.
func (d *Delivery) pauseAtHoldLimit(err error) error {
	hold := d.hold()
	if err == nil || hold == nil {
		return err
	}
	switch attempt.MarkOf(err).Directive {
	case attempt.Discard, attempt.Postponed, attempt.Unavailable:
		return err
	}
	if full := hold.CheckLimit(); full != nil {
		return attempt.Unavailable.On(fmt.Errorf("%w; this message failed with: %w", full, err))
	}
	return err
}
