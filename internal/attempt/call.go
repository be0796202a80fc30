package attempt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
)

var (
	errNacked    = errors.New("the handler nacked the message")
	errNilOutput = errors.New("the handler returned a nil message")
)

// Clone returns a message that shares nothing with msg. Watermill's Copy shares the payload.
func Clone(ctx context.Context, msg *message.Message) *message.Message {
	return cloneWith(ctx, msg, bytes.Clone(msg.Payload))
}

func cloneWith(ctx context.Context, msg *message.Message, payload []byte) *message.Message {
	twin := message.NewMessageWithContext(ctx, msg.UUID, payload)
	maps.Copy(twin.Metadata, msg.Metadata)
	return twin
}

// call is one run of a handler. It has a twin of the message, so that the handler can change it,
// and a goroutine, so that even a runtime.Goexit is only an error.
type call struct {
	scope
	done     chan struct{}
	produced []*message.Message
	err      error
}

// newCall keeps the State and the attempt's number that ctx has.
func newCall(ctx context.Context, msg *message.Message, payload []byte) *call {
	outer := scopeOf(ctx)
	c := &call{scope: scope{Context: ctx, state: outer.state, number: outer.number}, done: make(chan struct{})}
	c.twin = cloneWith(&c.scope, msg, payload)
	return c
}

// run returns when h has. If h acks the twin, msg is acked at once.
func (c *call) run(h message.HandlerFunc, msg *message.Message) ([]*message.Message, error) {
	acked := c.twin.Acked()
	go c.invoke(h)
	select {
	case <-c.done:
		if c.err != nil && flow.Closed(acked) {
			msg.Ack()
		}
	case <-acked:
		msg.Ack()
		<-c.done
	}
	if c.err != nil {
		return nil, c.err
	}
	return c.produced, nil
}

func (c *call) invoke(h message.HandlerFunc) {
	guard.Run(func() (err error) {
		c.produced, err = h(c.twin)
		if err = cmp.Or(err, c.failedCall()); err == nil && slices.Contains(c.produced, nil) {
			return errNilOutput // The router would panic on it, at every delivery.
		}
		return err
	}, func(err error) {
		c.err = err
		close(c.done)
	})
}

// Call makes the current attempt: it runs h on a twin of the message. A Nack of the twin is returned as Requeue.
func (s *State) Call(ctx context.Context, h message.HandlerFunc) ([]*message.Message, error) {
	payload := s.Message.Payload
	if s.SparePayload != nil {
		s.Message.Payload, s.SparePayload = s.SparePayload, nil
	} else {
		payload = bytes.Clone(payload)
	}
	c := newCall(ctx, s.Message, payload)
	c.number = s.Attempts

	produced, err := c.run(h, s.Message)
	if flow.Closed(c.twin.Nacked()) {
		return nil, Requeue.On(cmp.Or(err, errNacked))
	}
	return produced, err
}

// FailCall makes the handler's call with msg fail with err, even if the handler returns nil.
// It is for code that the handler calls, and that has no way to return an error. Outside the middleware it does nothing.
func FailCall(msg *message.Message, err error) {
	if s := scopeOf(msg.Context()); s.twin == msg || Enclosing(msg) != nil {
		s.failure.Store(&err)
	}
}

// FailedCall returns what FailCall has been given by a handler that ran on the message itself, or nil.
func (s *State) FailedCall() error { return s.scope.failedCall() }

// FailedCallIn is FailedCall for middleware inside an attempt, which must not take the handler's nil for a success.
func FailedCallIn(ctx context.Context) error { return scopeOf(ctx).failedCall() }

func (s *scope) failedCall() error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// CallWith runs h on a twin of msg under ctx, for middleware that makes no attempts of its own.
func CallWith(ctx context.Context, h message.HandlerFunc, msg *message.Message) ([]*message.Message, error) {
	return newCall(ctx, msg, bytes.Clone(msg.Payload)).run(h, msg)
}
