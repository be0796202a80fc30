package errorqueue

import (
	"cmp"
	"context"
	"errors"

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
	pending   []func() error
	bytes     int
}

// openOutbox connects first, because the size that a copy must fit is agreed with the broker.
func (q *Queue) openOutbox(ctx context.Context) (*outbox, error) {
	_, err := q.writing.Link(ctx)
	return &outbox{publisher: q.publisher}, err
}

// send publishes msg. By the end of the next flush, settle is called with the outcome.
func (o *outbox) send(ctx context.Context, to broker.Target, msg amqp.Publishing, settle func(error) error) error {
	confirmed := o.publisher.Send(ctx, to, msg)
	o.pending = append(o.pending, func() error { return settle(confirmed()) })
	if o.bytes += len(msg.Body); len(o.pending) < maxUnconfirmed && o.bytes < batchBytes {
		return nil
	}
	return o.flush()
}

// flush settles every copy, and returns the first error.
func (o *outbox) flush() (err error) {
	for _, settle := range o.pending {
		err = cmp.Or(err, settle())
	}
	o.pending, o.bytes = nil, 0
	return err
}
