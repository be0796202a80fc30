// Package attempt calls a handler, classifies its error, retries it, decides what becomes of the message, and reports that.
// It knows no AMQP. The public middlewares and the preset's pipeline are both made of it.
package attempt

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/scheduler"
)

// State belongs to one delivery of one message, and is used by one goroutine at a time.
type State struct {
	// Message takes the ack. Delivered keeps the content that it came with, and is the same unless a handler can change Message.
	Message, Delivered *message.Message
	Handler            string

	// Attempts counts the handler's calls, and InRound those of the current round. Both include earlier deliveries.
	Attempts, InRound int
	FirstFailedAt     time.Time
	// Postponements counts this delivery's calls that were postponed, and so are not among those.
	// Conflicts is for whoever postpones, to count those of them that have lost to another transaction.
	Postponements, Conflicts int
	// ProbedAt is when the message last failed as the probe of an outage, and CanMakeWay whether others can get ahead of it.
	ProbedAt   time.Time
	CanMakeWay bool
	// ParkedByOperator is set once an operator has had the message parked as the probe.
	ParkedByOperator bool

	// Stopping, if set, is closed when the subscriber wants no further attempt, which can be long before it cancels the context.
	Stopping <-chan struct{}
	// Job is the message in the scheduler. It is nil under middleware that makes no attempts.
	Job *scheduler.Job
	// Capacity is how many messages can be with the handler at once, or 0 if that is unknown.
	Capacity int
	// BeforeWait, if set, is called before the message gives up its slot to wait, and so lets others run.
	BeforeWait func()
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
	// verdictAwaited is set if the current attempt's handler has returned, and kept the message for a later verdict.
	verdictAwaited bool
	// withinCall is set for middleware inside the preset's, whose attempts are all part of one call that the scheduler has allowed.
	withinCall bool
	detached   bool
	endSpan    func(Event)
	// handled is the observer's copy of a message that has succeeded.
	handled message.Message
}

// Begin binds s to a message that is to be handled under ctx, and gives the unset fields their defaults.
func (s *State) Begin(ctx context.Context, msg *message.Message) {
	s.Message, s.Delivered = msg, msg
	s.Handler = message.HandlerNameFromCtx(ctx)
	s.scope = scope{Context: ctx, state: s}
	s.timeLeft = flow.TimeLeft(ctx)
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
	s.IsUnavailable, s.BeforeWait = outer.IsUnavailable, outer.BeforeWait
	s.Stopping, s.Job, s.Capacity, s.Clock = outer.Stopping, outer.Job, outer.Capacity, outer.Clock
	s.withinCall = outer.Owner != nil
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

// Detached returns the State for what is left to do once the middleware has returned, when outer middleware may have ended the context.
// Only Stopping ends its waits. It takes the place of s.
func (s *State) Detached() *State {
	next := &State{
		Attempts: s.Attempts, InRound: s.InRound, FirstFailedAt: s.FirstFailedAt,
		Stopping: s.Stopping, Job: s.Job, Clock: s.Clock, Reporter: s.Reporter, Owner: s.Owner, BeforeWait: s.BeforeWait,
		endSpan: s.endSpan, detached: true,
	}
	ctx, msg := context.WithoutCancel(s.scope.Context), s.Message
	// An early ack is no reason to give up on the message's outputs.
	if flow.Closed(msg.Acked()) {
		msg, next.Job = Clone(ctx, msg), nil
	}
	next.Begin(ctx, msg)
	return next
}
