package flow

import (
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/recoverer"
)

// Fault is an error that knows its kind: one that Spillway found, not a handler's logic.
type Fault struct {
	Kind recoverer.Kind
	Err  error
}

func (f Fault) Error() string { return f.Err.Error() }
func (f Fault) Unwrap() error { return f.Err }

// FailCall makes the handler's call with msg fail with err, even if the handler returns nil.
// It is for code that the handler calls, and that has no way to return an error. Outside the middleware it does nothing.
func FailCall(msg *message.Message, err error) {
	if state, ok := msg.Context().Value(stateKey{}).(*State); ok {
		state.failedCall.Store(&failedCall{msg, err})
	}
}

// CallError returns the error that FailCall was given for msg, or nil.
func CallError(msg *message.Message) error {
	if state, ok := msg.Context().Value(stateKey{}).(*State); ok {
		if call := state.failedCall.Load(); call != nil && call.msg == msg {
			return call.err
		}
	}
	return nil
}

type failedCall struct {
	msg *message.Message
	err error
}
