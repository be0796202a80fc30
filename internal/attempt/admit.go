package attempt

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/scheduler"
)

// admitted makes one attempt when the scheduler allows it, and returns the scheduler's ruling on it.
// It reports false if a shutdown comes first.
func (s *State) admitted(first bool, attempt func() error) (_ scheduler.Ruling, ran bool) {
	if s.detached {
		_ = attempt() // A publish is no call of the handler.
		return scheduler.Charge, true
	}
	job, ctx, msg := s.Job, s.scope.Context, s.Message
	granted, limited := job.Request(ctx, s.Stopping, flow.Closed(msg.Acked()), first)
	if !granted {
		return scheduler.Charge, false
	}
	if s.withinCall {
		_ = attempt()
		return scheduler.Charge, true
	}
	if limited {
		// A handler that ignores the loss of its delivery would keep all others waiting.
		defer context.AfterFunc(ctx, func() {
			if isLost(ctx, msg) {
				job.Release()
			}
		})()
	}
	err := attempt()
	return job.Finish(scheduler.Result{
		Evidence:     s.evidenceOf(err),
		Message:      s.Delivered,
		Err:          err,
		RetryAfter:   retryAfter(err),
		CanMakeWay:   s.CanMakeWay,
		FirstFailure: s.FirstFailedAt.IsZero(),
		ProbedAt:     s.ProbedAt,
	}), true
}

func retryAfter(err error) time.Duration { return min(MarkOf(err).After, DefaultMaxRetryAfter) }

// isLost reports whether a message has gone back to its queue. A subscriber also cancels the context of a message that has been acked.
func isLost(ctx context.Context, msg *message.Message) bool {
	return flow.Cancelled(ctx) && !flow.Closed(msg.Acked())
}

func (s *State) evidenceOf(err error) scheduler.Evidence {
	if err == nil {
		return scheduler.Succeeded
	}
	if isLost(s.Context(), s.Message) {
		return scheduler.Nothing
	}
	switch MarkOf(err).Directive {
	case Unavailable:
		return scheduler.Unavailable
	case Requeue:
		return scheduler.Requeued
	case Unmarked, RetryLater:
		if !flow.Closed(s.Stopping) {
			return scheduler.Failed
		}
	}
	return scheduler.Nothing
}

// Wait makes a pause that is not one between attempts, and reports false if a shutdown came first.
func (s *State) Wait(d time.Duration) bool { return s.backOff(d, scheduler.BeforeRequeue) }

func (s *State) backOff(d time.Duration, kind scheduler.Backoff) bool {
	s.beforeWait()
	if d > 0 && (s.Job == nil || !s.Job.BackOff(s.Context(), s.Stopping, d, kind)) {
		s.sleep(d)
	}
	return !s.ShuttingDown()
}

func (s *State) beforeWait() {
	if s.BeforeWait != nil {
		s.BeforeWait()
	}
}

// sleep is the wait of a message that the scheduler does not have.
func (s *State) sleep(d time.Duration) {
	live, release := flow.WithoutDeadline(s.Context())
	defer release()
	over := make(chan struct{})
	defer s.Clock.AfterFunc(d, func() { close(over) })()
	select {
	case <-over:
	case <-live.Done():
	case <-s.Stopping:
	}
}
