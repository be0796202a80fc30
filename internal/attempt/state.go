// Package attempt calls a handler, classifies its error, retries it, decides what becomes of the message, and reports that.
// It knows no AMQP. The public middlewares and the preset's pipeline are both made of it.
package attempt

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
)

// Place is a message's claim on one of its subscription's handlers.
type Place interface {
	// Idle says that the message waits for its next attempt. Unless the subscription orders by key, it holds back the next message.
	Idle()
	// Yield lets the next message start while this one is still unsettled.
	Yield()
	// Resume waits for the place that Idle or Yield gave up. It reports false if the subscription stops first.
	Resume() bool
}

// NoPlace is the Place of a message whose subscriber keeps no count of running handlers.
type NoPlace struct{}

// Idle does nothing.
func (NoPlace) Idle() {}

// Yield does nothing.
func (NoPlace) Yield() {}

// Resume reports true.
func (NoPlace) Resume() bool { return true }

// State belongs to one delivery of one message, and is used by one goroutine at a time.
type State struct {
	// Message takes the ack. Delivered keeps the content that it came with, and is the same unless a handler can change Message.
	Message, Delivered *message.Message
	Handler            string

	// Attempts counts the handler's calls, and InRound those of the current round. Both include earlier deliveries.
	Attempts, InRound int
	FirstFailedAt     time.Time
	// ProbedAt is when the message last failed as the probe of an outage, and CanMove whether it can go to the tail of its queue.
	ProbedAt time.Time
	CanMove  bool

	// Stopping, if set, is closed when the subscriber wants no further attempt, which can be long before it cancels the context.
	Stopping <-chan struct{}
	Place    Place
	// Capacity is how many messages can be with the handler at once, or 0 if that is unknown.
	// Alone is set if no other message can arrive beside this one, whatever the capacity.
	Capacity int
	Alone    bool
	// IsUnavailable, if set, is the outage classifier that the attempt's error will meet.
	IsUnavailable func(error) bool

	Clock    flow.Clock
	Reporter *Reporter
	// Owner is for whoever has made the State, to find its own record from a context.
	Owner any
	// SparePayload, if set, equals the payload of Message and shares no memory with it. It saves the first attempt a copy.
	SparePayload []byte

	scope scope
	// timeLeft is what the context allowed on arrival, and what each attempt gets afresh. It is 0 for no limit.
	timeLeft time.Duration
	// busySince is when the current round began or its latest pause ended, in Unix nanoseconds, and otherwise 0.
	busySince atomic.Int64
	// verdictAwaited is set if the current attempt's handler has returned, and kept the message for a later verdict.
	verdictAwaited bool
	detached       bool
	endSpan        func(Event)
}

// Begin binds s to a message that is to be handled under ctx, and gives the unset fields their defaults.
func (s *State) Begin(ctx context.Context, msg *message.Message) {
	s.Message, s.Delivered = msg, msg
	s.Handler = message.HandlerNameFromCtx(ctx)
	s.scope = scope{Context: ctx, state: s}
	s.timeLeft = flow.TimeLeft(ctx)
	if s.Place == nil {
		s.Place = NoPlace{}
	}
	if s.Clock == nil {
		s.Clock = flow.SystemClock{}
	}
	flow.NoteAttempts(ctx, msg)
}

// Nested returns the State of a middleware that runs inside outer, which may be nil. The caller must call finish,
// which passes the attempts that it has made on to outer.
func Nested(outer *State, msg *message.Message, reporter *Reporter) (_ *State, finish func()) {
	s := &State{Reporter: reporter}
	if outer == nil {
		s.Begin(msg.Context(), msg)
		return s, func() {}
	}
	s.Attempts, s.FirstFailedAt, s.Owner = outer.Attempts, outer.FirstFailedAt, outer.Owner
	s.IsUnavailable = outer.IsUnavailable
	s.Stopping, s.Place, s.Capacity, s.Alone, s.Clock = outer.Stopping, outer.Place, outer.Capacity, outer.Alone, outer.Clock
	s.Begin(msg.Context(), msg)
	s.scope.number = Number(msg.Context())
	return s, func() {
		outer.Attempts, outer.FirstFailedAt = s.Attempts, s.FirstFailedAt
		outer.verdictAwaited = outer.verdictAwaited || s.verdictAwaited
	}
}

// Context returns the delivery's context, in which StateFrom finds s.
func (s *State) Context() context.Context { return &s.scope }

// ShuttingDown reports whether the delivery is to get no further attempt.
func (s *State) ShuttingDown() bool { return flow.Closed(s.Stopping) || flow.Cancelled(s.Context()) }

// Wait pauses for d with the message's place idle, and reports false if a shutdown came first.
func (s *State) Wait(d time.Duration) bool {
	if d > 0 {
		s.Place.Idle()
		live, release := flow.WithoutDeadline(s.Context())
		defer release()
		select {
		case <-s.Clock.After(d):
		case <-live.Done():
		case <-s.Stopping:
		}
	}
	return !s.ShuttingDown()
}

// Busy returns how long the message has been with its handler, the waits between attempts included and those of a pause not.
// Unlike the other methods, it can be called from any goroutine.
func (s *State) Busy() time.Duration {
	if since := s.busySince.Load(); since != 0 {
		return time.Since(time.Unix(0, since))
	}
	return 0
}

// Detached returns the State for what is left to do once the middleware has returned, when outer middleware may have ended the context.
// Only Stopping ends its waits. It takes the place of s.
func (s *State) Detached() *State {
	next := &State{
		Attempts: s.Attempts, InRound: s.InRound, FirstFailedAt: s.FirstFailedAt,
		Stopping: s.Stopping, Place: s.Place, Clock: s.Clock, Reporter: s.Reporter, Owner: s.Owner, endSpan: s.endSpan, detached: true,
	}
	ctx, msg := context.WithoutCancel(s.scope.Context), s.Message
	// An early ack is no reason to give up on the message's outputs.
	if flow.Closed(msg.Acked()) {
		msg, next.Place = Clone(ctx, msg), NoPlace{}
	}
	next.Begin(ctx, msg)
	return next
}
