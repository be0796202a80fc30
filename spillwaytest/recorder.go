package spillwaytest

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/recoverer"
)

const (
	// spareCalls is how many calls a message gets besides its attempts, and also how many requeues.
	spareCalls = 1000
	// verdictPatience is how long, in real time, a handler in manual mode may take over its verdict after it has returned.
	verdictPatience = 5 * time.Second
)

// recorder makes the Result, and stops a run that would never end.
type recorder struct {
	clock *clock
	stop  context.CancelCauseFunc

	maxCalls int
	// awaitsVerdict is set if only the handler's verdict can end an attempt.
	awaitsVerdict bool

	mu                 sync.Mutex
	result             Result
	lastCall           time.Time
	attempts, requeues int
}

func newRecorder(policy pipeline.Policy, stop context.CancelCauseFunc) *recorder {
	return &recorder{
		stop:          stop,
		maxCalls:      policy.MaxAttempts*(1+len(policy.DelayedRetry)) + spareCalls,
		awaitsVerdict: policy.AckMode == pipeline.AckManual && policy.AttemptTimeout == 0,
	}
}

func (r *recorder) observe(event attempt.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch event.Outcome {
	case recoverer.Retried, recoverer.Resumed, recoverer.Interrupted:
		return
	case recoverer.Requeued:
		// A message that cannot be decoded is requeued without a call.
		if r.requeues++; r.requeues > r.maxCalls {
			r.stop(fmt.Errorf("%w: it was requeued %d times for: %w", ErrUnsettled, r.requeues, guard.Loggable(event.Err)))
		}
	}
	result := &r.result
	result.Outcome, result.Err, result.Kind, result.Destination = event.Outcome, event.Err, event.Kind, event.Destination
	result.Attempts = event.Attempts
}

// limitAttempts goes right inside the pipeline's middleware.
func (r *recorder) limitAttempts(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		if err := r.beginAttempt(); err != nil {
			r.stop(err)
			return nil, context.Canceled
		}
		produced, err := h(msg)
		if err == nil && r.awaitsVerdict {
			r.limitWaitForVerdict(msg)
		}
		return produced, err
	}
}

func (r *recorder) beginAttempt() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if result := &r.result; r.attempts == r.maxCalls {
		return fmt.Errorf("%w: after %d calls it is still %s for: %w", ErrUnsettled, r.attempts, result.Outcome, guard.Loggable(result.Err))
	}
	r.attempts++
	return nil
}

// countCalls goes right around the handler.
func (r *recorder) countCalls(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		r.mu.Lock()
		result, now := &r.result, r.clock.Now()
		if result.Calls > 0 {
			result.Waits = append(result.Waits, now.Sub(r.lastCall))
		}
		result.Calls++
		r.lastCall = now
		r.mu.Unlock()
		return h(msg)
	}
}

func (r *recorder) limitWaitForVerdict(msg *message.Message) {
	go func() {
		select {
		case <-msg.Acked():
		case <-msg.Nacked():
		case <-msg.Context().Done():
		case <-time.After(verdictPatience):
			r.stop(fmt.Errorf("%w: the handler gave no verdict within %s of returning", ErrUnsettled, verdictPatience))
		}
	}()
}

func (r *recorder) snapshot() Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.result
}
