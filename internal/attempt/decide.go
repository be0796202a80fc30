package attempt

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/recoverer"
)

// Recovery says what becomes of a message whose attempts are over.
type Recovery struct {
	// Poison takes a message that failed permanently, and Ordinary any other.
	Ordinary, Poison recoverer.Recoverer
	RequeuePause     time.Duration
}

// Decide turns the last attempt's error into the delivery's outcome, and calls a recoverer if need be.
// This is the one place where that is decided.
func (r *Recovery) Decide(s *State, err error) Event {
	if flow.Closed(s.Message.Nacked()) {
		err = Requeue.On(cmp.Or(err, errNacked))
	}
	event := Event{Outcome: recoverer.Handled, Attempts: s.Attempts, Err: err}
	if err == nil {
		return event
	}
	mark, cancelled := MarkOf(err), flow.Cancelled(s.Context())
	switch {
	case flow.Closed(s.Message.Acked()), mark.Directive == Discard && !cancelled:
		event.Outcome = recoverer.Discarded
	// During a drain the context is live, but a passing failure may well be the shutdown's doing.
	case cancelled, mark.Directive != NoRetry && s.ShuttingDown():
		event.Outcome = recoverer.Interrupted
	case mark.Directive == Requeue, mark.Directive == Unavailable, mark.Directive == Postponed:
		event.Outcome, event.Wait = recoverer.Requeued, r.RequeuePause
	default:
		return r.Recover(s, err)
	}
	return event
}

// Recover hands a failed message to its recoverer. If that fails, the outcome is Requeued.
func (r *Recovery) Recover(s *State, err error) Event {
	mark, now := MarkOf(err), s.Clock.Now()
	failure := recoverer.Failure{
		Message:       s.Delivered,
		Handler:       s.Handler,
		Topic:         message.SubscribeTopicFromCtx(s.Context()),
		Err:           err,
		Kind:          kindOf(err),
		RetryAfter:    mark.After,
		Attempts:      s.Attempts,
		FirstFailedAt: cmp.Or(s.FirstFailedAt, now),
		LastFailedAt:  now,
	}
	chosen := r.Ordinary
	if mark.Directive == NoRetry {
		chosen = r.Poison
	}
	live, release := flow.WithoutDeadline(s.Context())
	defer release()
	verdict, recoverErr := chosen.Recover(live, failure)

	event := Event{
		Outcome:     cmp.Or(verdict.Outcome, recoverer.Requeued),
		Attempts:    s.Attempts,
		Err:         err,
		Kind:        failure.Kind,
		Destination: verdict.Destination,
		RecoverErr:  cmp.Or(recoverErr, verdict.RecoverErr),
	}
	switch {
	case recoverErr != nil && flow.Cancelled(s.Context()):
		event.Outcome, event.RecoverErr = recoverer.Interrupted, nil
	case event.Outcome == recoverer.Delayed:
		event.Kind = ""
	case event.Outcome == recoverer.Requeued:
		event.Wait = max(r.RequeuePause, retryAfter(err))
	}
	return event
}

func kindOf(err error) recoverer.Kind {
	var fault flow.Fault
	if errors.As(err, &fault) {
		return fault.Kind
	}
	if _, stack := guard.Describe(err); stack != "" {
		return recoverer.Panic
	}
	if MarkOf(err).Directive == NoRetry {
		return recoverer.Permanent
	}
	return recoverer.Exhausted
}

// Shield returns a user's recoverer, which gets a copy of the message and a goroutine of its own. Its verdict is checked.
func Shield(r recoverer.Recoverer) recoverer.Recoverer {
	return recoverer.Chain(recoverer.Func(func(ctx context.Context, failure recoverer.Failure) (verdict recoverer.Verdict, err error) {
		failure.Message = Clone(StateFrom(ctx).Context(), failure.Message)
		err = guard.Call(func() (err error) {
			verdict, err = r.Recover(ctx, failure)
			return err
		})
		return verdict, err
	}))
}

// RouterError returns what a middleware gives the router after an outcome: nil for an ack, and an error for a requeue.
func (e Event) RouterError() error {
	switch e.Outcome {
	case recoverer.Interrupted:
		return guard.Loggable(Interruption(e.Err))
	case recoverer.Requeued:
		return guard.Loggable(Requeue.On(e.Err))
	}
	return nil
}
