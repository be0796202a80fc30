package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/recoverer"
)

// handler is a Policy at work for one of the router's handlers.
type handler struct {
	Policy
	name        string
	stackTraces bool

	schedule schedule
	calls    *scheduler.Handler
	recovery attempt.Recovery
	reporter *attempt.Reporter

	// A message has one of these rounds: local if it cannot wait in the broker,
	// brokered if it does, and inPlace if it has all the schedule's rounds without leaving the process.
	local, brokered, inPlace attempt.Round
	warnInPlace              sync.Once

	foreignOnce sync.Once
	foreign     *Queue
	// ownPublisher is set once the handler's outputs have reached PublishOutputs, and otherPublisher while they seem never to.
	ownPublisher, otherPublisher atomic.Bool
}

func newHandler(name string, policy Policy, config Config, s *scheduler.Scheduler) *handler {
	policy.Recoverer = withinOwnLimit(withHoldMarks(policy.Recoverer))
	policy.PoisonRecoverer = withinOwnLimit(withHoldMarks(policy.PoisonRecoverer))
	h := &handler{
		Policy: policy, name: name, stackTraces: config.StackTraces,
		schedule: newSchedule(policy),
		reporter: attempt.NewReporter(policy.Observe, config.Logger),
	}
	calls := scheduler.HandlerConfig{
		Name: name, PauseAfter: policy.PauseAfter, Probes: policy.Probes, RateLimit: policy.RateLimit,
		OnPause: func(change scheduler.PauseChange) { h.reporter.ReportPause(name, change) },
	}
	h.recovery = attempt.Recovery{Ordinary: recoverer.Func(h.delayOrRecover), Poison: policy.PoisonRecoverer, RequeuePause: policy.RequeuePause}

	h.local = attempt.Round{
		MaxAttempts: policy.MaxAttempts, Waits: policy.Waits, Timeout: policy.AttemptTimeout, MaxRetryAfter: policy.MaxRetryAfter,
		Tracer: policy.Tracer,
	}
	if policy.AckMode == AckNone {
		calls.MaxCalls, h.local.Timeout = config.Concurrency, 0
	}
	h.calls = s.NewHandler(calls)

	h.brokered, h.inPlace = h.local, h.local
	if policy.Stateful {
		h.brokered.MaxAttempts = 1
	}
	// A requested wait is spent in the broker, unless it is brief and every wait queue would overshoot it.
	if shortest := h.schedule.covering(1); shortest > 0 {
		h.brokered.MaxRetryAfter = min(shortest-1, policy.Waits.Max, policy.MaxRetryAfter)
	}
	for _, wait := range policy.DelayedRetry {
		h.inPlace.Gaps = append(h.inPlace.Gaps, min(wait, policy.MaxRetryAfter))
	}
	return h
}

func (h *handler) roundFor(q *Queue) *attempt.Round {
	switch {
	case q.RetriesInPlace() && !q.CanWait():
		h.warnInPlace.Do(func() {
			if err := h.unusedInPlace(q); err != nil {
				h.reporter.Logger.Error("Some settings have no effect on a queue that is ordered or a stream", err,
					watermill.LogFields{"handler_name": h.name, "queue": q.Queue})
			}
		})
		return &h.inPlace
	case h.waitsInBroker(q):
		return &h.brokered
	}
	return &h.local
}

func (h *handler) waitsInBroker(q *Queue) bool { return len(h.schedule.waits) > 0 && q.CanWait() }

// CheckInPlace returns an error if the policy has waits that are too long for a message that cannot go back to the broker.
func (p Policy) CheckInPlace() error {
	if len(p.DelayedRetry) > 0 && slices.Max(p.DelayedRetry) > p.MaxRetryAfter {
		return fmt.Errorf("delayed-retry is then spent in the process, where no wait may outlast retry.max-retry-after (%s), unless hold-keys is set", p.MaxRetryAfter)
	}
	return nil
}

// unusedInPlace returns an error for each part of the policy that has no effect on a queue whose messages stay in the process.
func (p Policy) unusedInPlace(q *Queue) error {
	problems := p.CheckInPlace()
	if p.Stateful {
		problems = errors.Join(problems, errors.New("retry.stateless: false needs the message to go back to the broker, and its attempts are made in the process"))
	}
	if p.PauseAfter > 0 && !q.Ordered {
		problems = errors.Join(problems, errors.New("outage.after sends its probes to the tail of the queue: return middleware.Unavailable instead"))
	}
	return problems
}

// call makes one attempt, and classifies its error.
func (h *handler) call(ctx context.Context, s *attempt.State, next message.HandlerFunc) ([]*message.Message, error) {
	if h.AckMode == AckNone {
		s.Message.Ack()
		// A subscriber ends the context at the ack.
		live, release := flow.WithNewTimeout(context.WithoutCancel(ctx), h.AttemptTimeout)
		defer release()
		ctx = live
	}
	produced, err := s.Call(ctx, next)
	err = attempt.Classify(err, h.IsUnavailable, attempt.Unavailable)
	return produced, attempt.Classify(err, h.IsPermanent, attempt.NoRetry)
}
