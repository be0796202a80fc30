package middleware

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
)

var errNacked = errors.New("the handler nacked the message")

type attemptKey struct{}

// AttemptFromCtx returns which call of the handler this is, counted from 1 and across rounds of delayed retry.
// It takes the message's context, and returns 1 outside [Retry].
func AttemptFromCtx(ctx context.Context) int {
	number, _ := ctx.Value(attemptKey{}).(int)
	return max(number, 1)
}

// clone shares nothing with msg. Watermill's Copy shares the payload.
func clone(ctx context.Context, msg *message.Message) *message.Message {
	twin := message.NewMessageWithContext(ctx, msg.UUID, bytes.Clone(msg.Payload))
	maps.Copy(twin.Metadata, msg.Metadata)
	return twin
}

// callWith runs h on twin, a clone of msg. If the handler acks the twin, msg is acked at once.
func callWith(h message.HandlerFunc, twin, msg *message.Message) (produced []*message.Message, err error) {
	acked := twin.Acked()
	done := guard.Go(func() (err error) {
		produced, err = h(twin)
		return cmp.Or(err, flow.CallError(twin))
	})
	select {
	case err = <-done:
		if err != nil && flow.Closed(acked) {
			msg.Ack()
		}
	case <-acked:
		msg.Ack()
		err = <-done
	}
	if err != nil {
		return nil, err
	}
	return produced, nil
}
