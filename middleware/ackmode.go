package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
)

// ManualAck leaves the verdict to the handler: msg.Ack, msg.Nack to requeue, or [Reject].
// It may give it from another goroutine after it has returned nil; the first verdict counts.
// An error or a panic before any verdict is an ordinary failure, and so is a deadline that passes without one.
// Messages that the handler returns are published once it has acked.
//
// Without ManualAck or [AckFirst], a message is acked when its handler returns nil.
func ManualAck(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		state := flow.Of(msg)
		ctx := msg.Context()
		verdict := new(manualVerdict)
		twin := clone(context.WithValue(ctx, manualKey{}, verdict), msg)
		verdict.msg = twin

		produced, err := callWith(h, twin, msg)
		if err == nil {
			if !settled(twin) {
				state.Yield()
			}
			select {
			case <-twin.Acked():
			case <-twin.Nacked():
			case <-ctx.Done():
			}
			// An ack ends the context too.
			if !settled(twin) {
				err = fmt.Errorf("the handler gave no verdict: %w", ctx.Err())
			}
		}
		switch {
		case flow.Closed(twin.Nacked()):
			return nil, cmp.Or(Permanent(verdict.rejection()), Requeue(cmp.Or(err, errNacked)))
		case flow.Closed(twin.Acked()) && err != nil:
			msg.Ack()
		}
		return produced, err
	}
}

func settled(msg *message.Message) bool { return flow.Closed(msg.Acked()) || flow.Closed(msg.Nacked()) }

// Reject is the third verdict under [ManualAck]: the message goes to the poison recoverer, with err as the reason.
// It reports false, and does nothing, if msg has been settled or is not under ManualAck.
func Reject(msg *message.Message, err error) bool {
	verdict, ok := msg.Context().Value(manualKey{}).(*manualVerdict)
	return ok && verdict.reject(cmp.Or(err, errAsked))
}

type manualKey struct{}

// manualVerdict makes a reject a Nack with a reason, so that the message's own lock decides which verdict was first.
type manualVerdict struct {
	msg *message.Message

	mu     sync.Mutex
	reason error
}

func (v *manualVerdict) reject(reason error) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if flow.Closed(v.msg.Nacked()) || !v.msg.Nack() {
		return false
	}
	v.reason = reason
	return true
}

func (v *manualVerdict) rejection() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.reason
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
				return nil, Requeue(ctx.Err())
			}
			// Subscribers cancel the context of a message that is acked.
			twin := clone(context.WithoutCancel(ctx), msg)
			msg.Ack()
			return callWith(h, twin, msg)
		}
	}
}
