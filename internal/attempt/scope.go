package attempt

import (
	"context"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
)

// scope is a context that leads to a State. It is a type of its own so that it can be part of another allocation.
type scope struct {
	context.Context
	state *State
	// number counts the attempt, and twin is its copy of the message. Outside an attempt, twin is nil.
	number int
	twin   *message.Message
	// failure is what FailCall has been given.
	failure atomic.Pointer[error]
	// output is set for the context of a message that the handler has returned.
	output bool
}

type scopeKey struct{}

func (s *scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

var noScope scope

func scopeOf(ctx context.Context) *scope {
	if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
		return s
	}
	return &noScope
}

// StateFrom returns the State that ctx belongs to, or nil.
func StateFrom(ctx context.Context) *State { return scopeOf(ctx).state }

// Number returns the number of the attempt that ctx belongs to, or 0.
func Number(ctx context.Context) int { return scopeOf(ctx).number }

// Running returns the State whose attempt has been given this very message, or nil.
// The context alone does not tell: some Pub/Subs carry it on to the messages that a handler publishes.
func Running(msg *message.Message) *State {
	if s := scopeOf(msg.Context()); s.twin == msg {
		return s.state
	}
	return nil
}

// Enclosing is Running, but also sees through a copy that middleware in between has made.
func Enclosing(msg *message.Message) *State {
	s := scopeOf(msg.Context())
	if s.state == nil || s.output || s.state.Delivered.UUID != msg.UUID || s.state.Handler != message.HandlerNameFromCtx(msg.Context()) {
		return Running(msg)
	}
	return s.state
}

// Recovering is Enclosing for a State that makes no attempts itself, and leaves them to the middleware inside it.
func Recovering(msg *message.Message) *State {
	// An ack mode makes a twin too, but it numbers no attempt.
	if s := scopeOf(msg.Context()); s.twin != nil && s.number > 0 {
		return Running(msg)
	}
	return Enclosing(msg)
}

// MarkOutput lets InputOf find s from a message that its handler has returned.
func (s *State) MarkOutput(output *message.Message) {
	output.SetContext(&scope{Context: output.Context(), state: s, output: true})
}

// InputOf returns the State of the delivery whose handler has returned this message, or nil.
func InputOf(output *message.Message) *State {
	if s := scopeOf(output.Context()); s.output {
		return s.state
	}
	return nil
}
