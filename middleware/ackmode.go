package middleware

import (
	"cmp"
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
)

// ManualAck leaves the verdict to the handler: msg.Ack, msg.Nack to requeue, or [Reject].
// It may give it from another goroutine after it has returned nil; the first verdict counts.
// An error or a panic before any verdict is an ordinary failure, and so is a deadline that passes without one.
// Messages that the handler returns are published once it has acked.
//
// Without ManualAck or [AckFirst], a message is acked when its handler returns nil.
func ManualAck(h message.HandlerFunc) message.HandlerFunc { return attempt.Manual(h) }

// Reject is the third verdict under [ManualAck]: the message goes to the poison recoverer, with err as the reason.
// It reports false, and does nothing, if msg has been settled or is not under ManualAck.
func Reject(msg *message.Message, err error) bool {
	return attempt.Reject(msg, cmp.Or(err, errNoReason))
}

// AckFirst acks each message before its handler runs, so one that fails is gone: it is the ack mode that Spring calls none.
// The handler's context stays live.
// At most limit calls of a handler run at once; a message that waits its turn is not yet acked.
// Put it inside [Recover], which logs the failures. It panics if limit is below 1.
func AckFirst(limit int) message.HandlerMiddleware {
	if limit < 1 {
		panic(errors.New("invalid middleware.AckFirst: the limit must be at least 1"))
	}
	return func(h message.HandlerFunc) message.HandlerFunc {
		running := make(chan struct{}, limit)
		return func(msg *message.Message) ([]*message.Message, error) {
			ctx := msg.Context()
			select {
			case running <- struct{}{}:
				defer func() { <-running }()
			case <-ctx.Done():
				return nil, attempt.Requeue.On(ctx.Err())
			}
			msg.Ack()
			// A subscriber ends the context at the ack.
			return attempt.CallWith(context.WithoutCancel(ctx), h, msg)
		}
	}
}
