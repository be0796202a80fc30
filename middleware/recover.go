package middleware

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/recoverer"
)

const (
	defaultRequeuePause = time.Second
	// cancelledPause is short, because a real shutdown has to sit it out.
	cancelledPause = 100 * time.Millisecond
)

// Recover hands a message whose handler failed or panicked to a recoverer, and reports every delivery's outcome.
// If the recoverer fails, the message is requeued after a pause.
type Recover struct {
	// Recoverer takes a message that failed. Default recoverer.Requeue, with which it comes back for ever.
	Recoverer recoverer.Recoverer
	// PoisonRecoverer takes one that failed permanently. Default Recoverer.
	PoisonRecoverer recoverer.Recoverer

	// RequeuePause is the wait before a failed message is requeued. Default 1s.
	// RetryAfter lengthens it, up to five minutes.
	RequeuePause time.Duration

	// Observer and Logger, both optional, are told of each outcome.
	Observer Observer
	Logger   watermill.LoggerAdapter
}

// Middleware returns h with recovery. It panics if RequeuePause is negative.
func (r Recover) Middleware(h message.HandlerFunc) message.HandlerFunc {
	if r.RequeuePause < 0 {
		panic(errors.New("invalid middleware.Recover: RequeuePause must not be negative"))
	}
	ordinary := cmp.Or(r.Recoverer, recoverer.Requeue())
	// A chain of one checks the recoverer's verdict.
	s := settler{
		ordinary: recoverer.Chain(ordinary),
		poison:   recoverer.Chain(cmp.Or(r.PoisonRecoverer, ordinary)),
		pause:    cmp.Or(r.RequeuePause, defaultRequeuePause),
		reports:  newReporter(r.Observer, r.Logger),
	}

	return func(msg *message.Message) (produced []*message.Message, err error) {
		state := flow.Of(msg)
		ctx := msg.Context()
		delivered := msg
		if !state.Shielded {
			delivered = clone(ctx, msg)
		}
		switch {
		case state.Stopping != nil && (ctx.Err() != nil || state.ShuttingDown(ctx)):
			return nil, s.turnAway(delivered, state)
		case flow.Cancelled(ctx):
			// A Pub/Sub that carries its publisher's context brings the message straight back with the same one.
			defer func() {
				if err != nil {
					time.Sleep(cancelledPause)
				}
			}()
		}

		var ack, returning bool
		defer func() {
			// After a runtime.Goexit in the handler, the router settles nothing.
			if !returning && (!ack || !msg.Ack()) {
				msg.Nack()
			}
		}()
		before := state.Attempts
		guard.Run(func() (err error) {
			produced, err = h(msg)
			return cmp.Or(err, flow.CallError(msg))
		}, func(failure error) {
			state.Attempts = max(state.Attempts, before+1)
			if failure != nil || flow.Closed(msg.Nacked()) {
				produced = nil
			}
			event := s.decide(delivered, state, failure, msg)
			err = s.settle(delivered, state, event)
			// There is a copy, so a failure in outer middleware must not bring the original back too.
			if ack = err == nil; ack && event.Destination != "" {
				msg.Ack()
			}
		})
		returning = true
		return produced, err
	}
}

// settler turns a handler's error into an outcome. Its methods return nil for an ack, and an error for a requeue.
type settler struct {
	ordinary, poison recoverer.Recoverer
	pause            time.Duration
	reports          reporter
}

// turnAway sends back a message that cannot have even one attempt.
func (s settler) turnAway(msg *message.Message, state *flow.State) error {
	err := cmp.Or(msg.Context().Err(), context.Canceled)
	s.reports.report(msg, Event{Outcome: recoverer.Interrupted, Attempts: state.Attempts, Err: err})
	// No wait at shutdown, but a deadline that has always passed must not make a busy loop.
	state.Wait(msg.Context(), s.pause)
	return err
}

func (s settler) settle(msg *message.Message, state *flow.State, event Event) error {
	s.reports.report(msg, event)
	switch event.Outcome {
	case recoverer.Interrupted:
		return guard.Loggable(interruption(event.Err))
	case recoverer.Requeued:
		state.Wait(msg.Context(), event.Wait)
		return guard.Loggable(Requeue(event.Err))
	}
	return nil
}

// decide calls a recoverer if need be. It takes the message as delivered, and the live one, which the handler may have settled.
func (s settler) decide(msg *message.Message, state *flow.State, err error, live *message.Message) Event {
	if flow.Closed(live.Nacked()) {
		err = Requeue(cmp.Or(err, errNacked))
	}
	event := Event{Outcome: recoverer.Handled, Attempts: state.Attempts, Err: err}
	if err == nil {
		return event
	}
	ctx, mark := msg.Context(), markOf(err)
	switch {
	case flow.Closed(live.Acked()), mark.wish == discard && !flow.Cancelled(ctx):
		event.Outcome = recoverer.Discarded
	// During a drain the context is live, but a passing failure may well be the shutdown's doing.
	case flow.Cancelled(ctx), mark.wish != noRetry && state.ShuttingDown(ctx):
		event.Outcome = recoverer.Interrupted
	case mark.wish == requeue:
		event.Outcome = recoverer.Requeued
	default:
		failure := describe(msg, state, err)
		verdict, recoverErr := s.recover(ctx, state, failure)
		if event.Outcome = cmp.Or(verdict.Outcome, recoverer.Requeued); event.Outcome != recoverer.Delayed {
			event.Kind = failure.Kind
		}
		event.Destination = verdict.Destination
		event.RecoverErr = cmp.Or(recoverErr, verdict.RecoverErr)
		if recoverErr != nil && flow.Cancelled(ctx) {
			event.Outcome, event.RecoverErr = recoverer.Interrupted, nil
		}
	}
	if event.Outcome == recoverer.Requeued {
		event.Wait = max(s.pause, min(mark.after, defaultMaxRetryAfter))
	}
	return event
}

func (s settler) recover(ctx context.Context, state *flow.State, failure recoverer.Failure) (recoverer.Verdict, error) {
	ctx, release := flow.WithoutDeadline(ctx)
	defer release()
	chosen := s.ordinary
	if IsPermanent(failure.Err) {
		chosen = s.poison
	}
	if !state.Shielded {
		chosen = flow.Shield(chosen)
	}
	return chosen.Recover(ctx, failure)
}

func describe(msg *message.Message, state *flow.State, err error) recoverer.Failure {
	now := time.Now()
	return recoverer.Failure{
		Message:       clone(msg.Context(), msg),
		Handler:       message.HandlerNameFromCtx(msg.Context()),
		Topic:         message.SubscribeTopicFromCtx(msg.Context()),
		Err:           err,
		Kind:          kindOf(err),
		RetryAfter:    markOf(err).after,
		Attempts:      state.Attempts,
		FirstFailedAt: cmp.Or(state.FirstFailedAt, now),
		LastFailedAt:  now,
	}
}

func kindOf(err error) recoverer.Kind {
	var fault flow.Fault
	if errors.As(err, &fault) {
		return fault.Kind
	}
	if _, stack := guard.Describe(err); stack != "" {
		return recoverer.Panic
	}
	if IsPermanent(err) {
		return recoverer.Permanent
	}
	return recoverer.Exhausted
}
