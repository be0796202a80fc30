package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/outage"
	"github.com/spillway/spillway/recoverer"
)

// handler is a Policy at work for one of the router's handlers.
type handler struct {
	Policy
	name        string
	stackTraces bool

	schedule schedule
	breaker  *outage.Breaker
	ackFirst attempt.AckFirst
	recovery attempt.Recovery
	reporter *attempt.Reporter

	// A message has one of these rounds: local if it cannot wait in the broker,
	// brokered if it does, and inPlace if it has all the schedule's rounds without leaving the process.
	local, brokered, inPlace attempt.Round
	warnInPlace              sync.Once

	foreignOnce sync.Once
	foreign     *Queue
}

func newHandler(name string, policy Policy, config Config) *handler {
	policy.Recoverer, policy.PoisonRecoverer = withinOwnLimit(policy.Recoverer), withinOwnLimit(policy.PoisonRecoverer)
	h := &handler{
		Policy: policy, name: name, stackTraces: config.StackTraces,
		schedule: newSchedule(policy),
		reporter: attempt.NewReporter(policy.Observe, config.Logger),
	}
	policy.Outage.Clock = config.Clock
	policy.Outage.OnChange = func(change outage.Change) { h.reporter.ReportPause(name, change) }
	h.breaker = outage.New(policy.Outage)
	h.recovery = attempt.Recovery{Ordinary: recoverer.Func(h.delayOrRecover), Poison: policy.PoisonRecoverer, RequeuePause: policy.RequeuePause}

	h.local = attempt.Round{
		MaxAttempts: policy.MaxAttempts, Waits: policy.Waits, Timeout: policy.AttemptTimeout, MaxRetryAfter: policy.MaxRetryAfter,
		Breaker: h.breaker, Tracer: policy.Tracer,
	}
	if policy.RateLimit > 0 {
		h.local.Limiter = attempt.NewLimiter(policy.RateLimit)
	}
	if policy.AckMode == AckNone {
		h.ackFirst, h.local.Timeout = make(attempt.AckFirst, config.Concurrency), 0
	}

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

func (h *handler) roundFor(q *Queue) attempt.Round {
	switch {
	case q.RetriesInPlace():
		h.warnInPlace.Do(func() {
			if err := h.CheckInPlace(); err != nil {
				h.reporter.Logger.Error("Some settings have no effect on a queue that is ordered or a stream", err,
					watermill.LogFields{"handler_name": h.name, "queue": q.Queue})
			}
		})
		return h.inPlace
	case h.waitsInBroker(q):
		return h.brokered
	}
	return h.local
}

func (h *handler) waitsInBroker(q *Queue) bool { return len(h.schedule.waits) > 0 && q.CanWait() }

// CheckInPlace returns an error for each part of the policy that needs a message to go back to the broker.
func (p Policy) CheckInPlace() (problems error) {
	if p.Outage.After > 0 {
		problems = errors.New("outage.after sends its probes to the tail of the queue: return middleware.Unavailable instead")
	}
	if len(p.DelayedRetry) > 0 && slices.Max(p.DelayedRetry) > p.MaxRetryAfter {
		problems = errors.Join(problems, fmt.Errorf(
			"delayed-retry is then spent in the process, where no wait may outlast retry.max-retry-after (%s)", p.MaxRetryAfter))
	}
	return problems
}

// call makes one attempt, and classifies its error.
func (h *handler) call(ctx context.Context, s *attempt.State, next message.HandlerFunc) (produced []*message.Message, err error) {
	if h.ackFirst == nil {
		produced, err = s.Call(ctx, next)
	} else {
		produced, err = h.ackFirst.Run(ctx, s.Message, func(ctx context.Context) ([]*message.Message, error) {
			ctx, release := flow.WithNewTimeout(ctx, h.AttemptTimeout)
			defer release()
			return s.Call(ctx, next)
		})
	}
	err = attempt.Classify(err, h.IsUnavailable, attempt.Unavailable)
	return produced, attempt.Classify(err, h.IsPermanent, attempt.NoRetry)
}
