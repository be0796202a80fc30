package orders

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/fleet/transport"
)

// Snapshot is an entry of the orders stream, and a stored format. Each holds the whole book, so a reader needs only the stream's end.
type Snapshot struct {
	// Covers is the offset up to which the writer had read. An entry between that and this one may be news to it.
	Covers int64   `json:"covers"`
	Orders []Order `json:"orders"`
}

// Type implements [transport.Message].
func (Snapshot) Type() string { return "spillway.orders.v1" }

// Validate is called by [transport.Decode].
func (s Snapshot) Validate() error {
	if s.Orders == nil {
		return errors.New("it has no orders")
	}
	for _, o := range s.Orders {
		if err := o.Validate(); err != nil {
			return err
		}
	}
	return nil
}

// Stored is what the stream says up to an offset.
type Stored struct {
	Book
	Offset int64
}

// Read returns the stored orders. It tells ignore of each entry that it cannot use.
func Read(ctx context.Context, bus *transport.Bus, ignore func(error)) (Stored, error) {
	book, covered, found := Book{}, transport.NoOffset, false
	visit := func(d amqp.Delivery) {
		var s Snapshot
		if err := transport.Decode(d, &s); err != nil {
			ignore(err)
			return
		}
		book.Add(s.Orders...)
		// A writer that had read a stream which was then deleted covers nothing of this one.
		if s.Covers < transport.OffsetOf(d) {
			covered, found = max(covered, s.Covers), true
		}
	}
	span, err := bus.ReadLast(ctx, transport.Orders, visit)
	// Go back to what a snapshot covers. While there are only marks and malformed entries, go back in growing steps.
	for readFrom, step := span.First, int64(16); err == nil && readFrom > covered+1; step *= 4 {
		from := covered + 1
		if !found {
			from = max(readFrom-step, 0)
		}
		err = bus.ReadBetween(ctx, transport.Orders, from, readFrom, visit)
		readFrom = from
	}
	return Stored{book, span.Last}, err
}

// Write appends the book to the stream.
func (s Stored) Write(ctx context.Context, bus *transport.Bus) error {
	return bus.Append(ctx, transport.Orders, Snapshot{Covers: s.Offset, Orders: s.Worthwhile(time.Now())})
}
