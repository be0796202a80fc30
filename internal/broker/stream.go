package broker

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// markAfter is how long a stream's reader waits for a first entry before it writes a mark.
	markAfter = 100 * time.Millisecond
	// markPatience bounds that write, and is the wait after a write that has failed.
	markPatience = time.Second
	// EmptyStreamWait is the longest that FirstEntry takes to give up.
	EmptyStreamWait = markAfter + 2*markPatience
)

// ErrConsumerEnded means that a consumer's deliveries have stopped coming.
var ErrConsumerEnded = errors.New("the broker ended the consumer")

// FirstEntry waits for the first delivery from a stream, and returns nil if the stream seems empty.
//
// AMQP does not tell a reader that a stream is empty, and a stream's count lags. So a reader that gets nothing has writeMark
// add an entry that says nothing, whose arrival ends the wait. Only a reader that may not write has to go by the time.
// writeMark is nil if the entry is known to exist.
func FirstEntry(ctx context.Context, deliveries <-chan amqp.Delivery, writeMark func(context.Context) error) (*amqp.Delivery, error) {
	var markDue, giveUp <-chan time.Time
	if writeMark != nil {
		markDue = time.After(markAfter)
	}
	for {
		select {
		case d, open := <-deliveries:
			if !open {
				return nil, ErrConsumerEnded
			}
			return &d, nil
		case <-markDue:
			writing, cancel := context.WithTimeout(ctx, markPatience)
			err := writeMark(writing)
			cancel()
			switch {
			case errors.Is(err, ErrBlocked), IsRefusal(err) && !errors.Is(err, ErrNacked):
				giveUp = time.After(markPatience)
			case err != nil:
				markDue = time.After(markPatience) // A broker that is slow to write may be as slow to deliver.
			}
		case <-giveUp:
			return nil, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
