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

// recorder makes the Result, and stops a run that would never end. It is also the router's publisher.
type recorder struct {
	clock *clock
	stop  context.CancelCauseFunc

	maxCalls int
	// awaitsVerdict is set if only the handler's verdict can end an attempt.
	awaitsVerdict bool
	handled       chan struct{}

	mu       sync.Mutex
	result   Result
	lastCall time.Time
	requeues int
}

func newRecorder(policy pipeline.Policy, clock *clock, stop context.CancelCauseFunc) *recorder {
	return &recorder{
		clock: clock, stop: stop, handled: make(chan struct{}),
		maxCalls:      policy.MaxAttempts*(1+len(policy.DelayedRetry)) + spareCalls,
		awaitsVerdict: policy.AckMode == pipeline.AckManual && policy.AttemptTimeout == 0,
	}
}

// observing returns the policy with the recorder as its last observer.
func (r *recorder) observing(policy pipeline.Policy) pipeline.Policy {
	theirs := policy.Observe
	policy.Observe = func(event attempt.Event) {
		defer r.observe(event)
		if theirs != nil {
			theirs(event)
		}
	}
	return policy
}

func (r *recorder) observe(event attempt.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch event.Outcome {
	case recoverer.Retried, recoverer.Resumed, recoverer.Interrupted:
		return
	case recoverer.Handled:
		close(r.handled)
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

// middleware goes right inside the pipeline's, and so sees each call.
func (r *recorder) middleware(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		if err := r.beginCall(); err != nil {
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

func (r *recorder) beginCall() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	result, now := &r.result, r.clock.Now()
	if result.Calls == r.maxCalls {
		return fmt.Errorf("%w: after %d calls it is still %s for: %w", ErrUnsettled, result.Calls, result.Outcome, guard.Loggable(result.Err))
	}
	if result.Calls > 0 {
		result.Waits = append(result.Waits, now.Sub(r.lastCall))
	}
	result.Calls++
	r.lastCall = now
	return nil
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

func (r *recorder) Publish(_ string, messages ...*message.Message) error {
	return pipeline.PublishOutputs(messages, func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.result.Outputs = append(r.result.Outputs, messages...)
		return nil
	})
}

func (*recorder) Close() error { return nil }

// finish is called once the router has closed.
func (r *recorder) finish() Result {
	if len(r.snapshot().Outputs) > 0 {
		<-r.handled // With outputs, that is reported after the ack.
	}
	return r.snapshot()
}

func (r *recorder) snapshot() Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.result
}
