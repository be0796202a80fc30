package errorqueue

import (
	"cmp"
	"context"
	"errors"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/wire"
)

// maxUnconfirmed copies are sent before their confirms are awaited.
const maxUnconfirmed = 256

var errHeadersTooLarge = errors.New("the headers are too large to be published again whole: shorten them in an export")

// copyWhole is wire.Copy, but refuses where that would drop headers: here the original is safe where it is.
func (q *Queue) copyWhole(d amqp.Delivery, edit func(amqp.Table)) (amqp.Publishing, error) {
	copied, whole := wire.Copy(d, q.writing.FrameSize(), edit)
	if !whole {
		return amqp.Publishing{}, errHeadersTooLarge
	}
	return copied, nil
}

// outbox publishes copies in order, several at a time.
type outbox struct {
	publisher *broker.Publisher
	pending   []unsettled
	bytes     int
	// largest is the size of the largest body that the broker has taken.
	largest int
}

type unsettled struct {
	confirmed func() error
	settle    func(error) error
}

// openOutbox connects first, because the size that a copy must fit is agreed with the broker.
func (q *Queue) openOutbox(ctx context.Context) (*outbox, error) {
	_, err := q.writing.Link(ctx)
	return &outbox{publisher: q.publisher}, err
}

// send publishes msg. By the end of the next flush, settle is called with the outcome.
//
// A body over the broker's limit closes the channel, and every copy in flight is then sent again,
// which may duplicate it. So one that is larger than any before it goes alone.
func (o *outbox) send(ctx context.Context, to broker.Target, msg amqp.Publishing, settle func(error) error) error {
	alone := len(msg.Body) > o.largest
	if alone {
		for _, earlier := range o.pending {
			_ = earlier.confirmed() // Its outcome is kept for the flush.
		}
	}
	confirmed := o.publish(ctx, to, msg)
	if alone && confirmed() == nil {
		o.largest = len(msg.Body)
	}
	o.pending = append(o.pending, unsettled{confirmed, settle})
	if o.bytes += len(msg.Body); len(o.pending) < maxUnconfirmed && o.bytes < batchBytes {
		return nil
	}
	return o.flush()
}

// publish sees msg through even if ctx ends, so that an interrupted operation has an exact account.
func (o *outbox) publish(ctx context.Context, to broker.Target, msg amqp.Publishing) (confirmed func() error) {
	return sync.OnceValue(o.publisher.Send(context.WithoutCancel(ctx), to, msg))
}

// flush settles every copy, and returns the first error.
func (o *outbox) flush() (err error) {
	for _, copied := range o.pending {
		err = cmp.Or(err, copied.settle(copied.confirmed()))
	}
	o.pending, o.bytes = nil, 0
	return err
}
