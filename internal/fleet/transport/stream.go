package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
)

const (
	// pageSize is the prefetch of a stream's reader.
	pageSize    = 256
	consumerTag = "spillway"
)

// NoOffset comes before the offset of a stream's first entry.
const NoOffset int64 = -1

// mark is an entry that says nothing: see [broker.FirstEntry].
type mark struct{}

func (mark) Type() string { return "spillway.mark.v1" }

// Span is the offsets of the first and the last entry that a read has met, marks included. Offsets have gaps.
type Span struct{ First, Last int64 }

// ReadLast calls visit for the newest entries, which are those that the broker last wrote together.
func (b *Bus) ReadLast(ctx context.Context, s Stream, visit func(amqp.Delivery)) (Span, error) {
	return b.read(ctx, s, "last", NoOffset, visit)
}

// ReadRecent calls visit for the entries of at most this age, by the broker's clock.
func (b *Bus) ReadRecent(ctx context.Context, s Stream, age time.Duration, visit func(amqp.Delivery)) error {
	_, err := b.read(ctx, s, fmt.Sprintf("%ds", age/time.Second), NoOffset, visit)
	return err
}

// ReadBetween calls visit for the entries from one offset to before another. The stream must reach that far.
func (b *Bus) ReadBetween(ctx context.Context, s Stream, from, before int64, visit func(amqp.Delivery)) error {
	_, err := b.read(ctx, s, from, before, visit)
	return err
}

// OffsetOf returns the place of a delivery in its stream.
func OffsetOf(d amqp.Delivery) int64 {
	offset, _ := d.Headers["x-stream-offset"].(int64)
	return offset
}

// read goes on to the end of the stream if before is NoOffset.
func (b *Bus) read(ctx context.Context, s Stream, from any, before int64, visit func(amqp.Delivery)) (Span, error) {
	span := Span{NoOffset, NoOffset}
	for {
		page, err := b.readPage(ctx, s, from)
		if err != nil {
			return span, fmt.Errorf("cannot read stream %q: %w", s.Name(b.prefix), err)
		}
		for _, d := range page {
			offset := OffsetOf(d)
			if before != NoOffset && offset >= before {
				return span, nil
			}
			if offset <= span.Last {
				continue
			}
			if span.Last = offset; span.First == NoOffset {
				span.First = offset
			}
			if d.Type != (mark{}).Type() {
				visit(d)
			}
		}
		if len(page) == 0 || len(page) < pageSize && before == NoOffset {
			return span, nil
		}
		// Starting at an entry that exists, the next page cannot be empty.
		from = span.Last
	}
}

// readPage returns the entries from a place on, up to the prefetch. The broker sends them in one go,
// so when the first has come, all the others are ahead of its answer to a cancel.
func (b *Bus) readPage(ctx context.Context, s Stream, from any) ([]amqp.Delivery, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, b.timeout, fmt.Errorf("%w within %s", broker.ErrTimeout, b.timeout))
	defer cancel()
	feed, err := b.consume(ctx, s, from)
	if err != nil {
		return nil, err
	}
	var writeMark func(context.Context) error
	if _, isOffset := from.(int64); !isOffset {
		writeMark = func(ctx context.Context) error { return b.Append(ctx, s, mark{}) }
	}
	first, err := broker.FirstEntry(ctx, feed.Deliveries, writeMark)
	if errors.Is(err, broker.ErrConsumerEnded) {
		return nil, feed.Err()
	}
	if first == nil {
		return nil, err
	}
	page := []amqp.Delivery{*first}
	if err := feed.link.BoundedBy(ctx, func() error { return feed.channel.Cancel(consumerTag, false) }); err != nil {
		return nil, err
	}
	for d := range feed.Deliveries {
		page = append(page, d)
	}
	if feed.channel.IsClosed() {
		return nil, feed.Err()
	}
	return page, nil
}

func (b *Bus) consume(ctx context.Context, s Stream, from any) (*Feed, error) {
	return b.open(ctx, func(channel *amqp.Channel) (<-chan amqp.Delivery, error) {
		if err := channel.Qos(pageSize, 0, false); err != nil {
			return nil, err
		}
		return channel.Consume(s.Name(b.prefix), consumerTag, false, false, false, false, amqp.Table{"x-stream-offset": from})
	})
}

// Follow calls visit for each entry after an offset, as it is written. It returns why it has ended.
// Once the broker has accepted the reader, it calls begun.
func (b *Bus) Follow(ctx context.Context, s Stream, after int64, begun func(), visit func(amqp.Delivery)) (err error) {
	for begun = sync.OnceFunc(begun); err == nil; {
		after, err = b.followUntilQuiet(ctx, s, after, begun, visit)
	}
	return fmt.Errorf("cannot follow stream %q: %w", s.Name(b.prefix), err)
}

// quietLimit is how long one consumer is trusted to have nothing to deliver. After its node was cut off from the cluster, it can stop without a word.
const quietLimit = 20 * time.Second

func (b *Bus) followUntilQuiet(ctx context.Context, s Stream, after int64, begun func(), visit func(amqp.Delivery)) (last int64, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	feed, err := b.consume(ctx, s, after+1)
	if err == nil {
		begun()
	}
	for err == nil {
		select {
		case d, ok := <-feed.Deliveries:
			if !ok {
				return after, feed.Err()
			}
			if after, _ = d.Headers[header.StreamOffset].(int64); d.Type != (mark{}).Type() {
				visit(d)
			}
			err = feed.link.BoundedBy(ctx, func() error { return d.Ack(false) })
		case <-time.After(quietLimit):
			return after, nil
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return after, err
}
