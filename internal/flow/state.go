// Package flow carries what the middlewares and a subscriber tell each other about one delivery.
package flow

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// State belongs to one delivery, and is used by one goroutine at a time.
type State struct {
	// Attempts counts the handler's calls, those of earlier deliveries included.
	Attempts      int
	FirstFailedAt time.Time

	// Stopping, if set, is closed when the subscriber wants no further attempt,
	// which can be long before it cancels the context.
	Stopping <-chan struct{}

	// OnYield, if set, lets the subscriber start another handler while this message is still unsettled.
	OnYield func()
	Yielded bool

	// Shielded promises that users' code is given copies of the message only, and runs on goroutines of its own.
	Shielded bool
	// WaitsInBroker leaves the wait that an error asks for to the recoverer.
	WaitsInBroker bool

	handler    string
	failedCall atomic.Pointer[failedCall]
}

type stateKey struct{}

// Attach puts s in the context of msg.
func (s *State) Attach(msg *message.Message) {
	s.handler = message.HandlerNameFromCtx(msg.Context())
	msg.SetContext(context.WithValue(msg.Context(), stateKey{}, s))
}

// Of returns the State of msg, and attaches a new one if it has none.
func Of(msg *message.Message) *State {
	// Some Pub/Subs carry a context on to the next handler, which must not inherit the State.
	state, _ := msg.Context().Value(stateKey{}).(*State)
	if state == nil || state.handler != message.HandlerNameFromCtx(msg.Context()) {
		state = new(State)
		state.Attach(msg)
	}
	return state
}

// Yield says that the handler has returned and will settle the message later.
func (s *State) Yield() {
	s.Yielded = true
	if s.OnYield != nil {
		s.OnYield()
	}
}

// ShuttingDown reports whether the delivery with this context is to get no further attempt.
func (s *State) ShuttingDown(ctx context.Context) bool {
	return Closed(s.Stopping) || Cancelled(ctx)
}

// Wait pauses for d, and reports false if a shutdown came first.
func (s *State) Wait(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return !s.ShuttingDown(ctx)
	}
	live, release := WithoutDeadline(ctx)
	defer release()
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-live.Done():
	case <-s.Stopping:
	}
	return !s.ShuttingDown(ctx)
}

// Closed reports whether a signal, such as that of msg.Acked, has been given.
func Closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
