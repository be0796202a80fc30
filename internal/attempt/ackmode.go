package attempt

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
)

// Manual returns h for a handler that gives the verdict itself, which it may do after it has returned.
func Manual(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		ctx, verdict := msg.Context(), new(manualVerdict)
		c := newCall(context.WithValue(ctx, manualKey{}, verdict), msg, bytes.Clone(msg.Payload))
		twin := c.twin
		verdict.msg = twin

		produced, err := c.run(h, msg)
		if err == nil && !settled(twin) {
			if s := Enclosing(msg); s != nil && s.Job != nil {
				s.verdictAwaited = true
				s.Job.AwaitVerdict()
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
			return nil, cmp.Or(verdict.rejection(), Requeue.On(cmp.Or(err, errNacked)))
		case flow.Closed(twin.Acked()) && err != nil:
			msg.Ack()
		}
		return produced, err
	}
}

func settled(msg *message.Message) bool { return flow.Closed(msg.Acked()) || flow.Closed(msg.Nacked()) }

// Reject gives a message under Manual a permanent failure as its verdict. It reports false if that is too late, or msg is under no Manual.
func Reject(msg *message.Message, reason error) bool {
	verdict, ok := msg.Context().Value(manualKey{}).(*manualVerdict)
	return ok && verdict.reject(reason)
}

// IsManual reports whether ctx is that of a message under Manual.
func IsManual(ctx context.Context) bool { return ctx.Value(manualKey{}) != nil }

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
	v.reason = NoRetry.On(reason)
	return true
}

func (v *manualVerdict) rejection() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.reason
}
