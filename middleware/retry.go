package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/recoverer"
)

const (
	defaultMaxAttempts   = 3
	defaultMaxRetryAfter = 5 * time.Minute
)

// Retry calls a handler again when it fails or panics, within one delivery.
// Each attempt gets a live context and its own copy of the message as delivered.
// Messages returned together with an error are dropped. The zero Retry makes three attempts with no wait between them.
type Retry struct {
	// MaxAttempts counts the calls in all, the first included. Default 3.
	MaxAttempts int

	// InitialInterval is the wait after the first attempt. Default none.
	InitialInterval time.Duration
	// Multiplier, 1 or more, makes each wait longer than the last. Default 1.
	Multiplier float64
	// MaxInterval is the longest of those waits. Default no limit.
	MaxInterval time.Duration
	// Jitter, from 0 to 1, moves each wait by up to that fraction, either way.
	Jitter float64

	// AttemptTimeout is the deadline on each attempt's context; the handler has to heed it. Default none.
	// A deadline that the message arrives with, as from Watermill's Timeout, also applies to each attempt afresh.
	AttemptTimeout time.Duration

	// MaxRetryAfter is the longest wait that RetryAfter may ask for. An error that asks for more ends
	// the attempts, and is left to the recoverer. Default 5m.
	MaxRetryAfter time.Duration

	// Observer and Logger, both optional, are told of each retry.
	Observer Observer
	Logger   watermill.LoggerAdapter
}

// Middleware returns h with retries. It panics if a field is out of range.
func (r Retry) Middleware(h message.HandlerFunc) message.HandlerFunc {
	if err := r.validate(); err != nil {
		panic(fmt.Errorf("invalid middleware.Retry: %w", err))
	}
	maxAttempts := cmp.Or(r.MaxAttempts, defaultMaxAttempts)
	maxRetryAfter := cmp.Or(r.MaxRetryAfter, defaultMaxRetryAfter)
	waits := backoff.Exponential{
		Initial:    r.InitialInterval,
		Multiplier: cmp.Or(r.Multiplier, 1),
		Max:        cmp.Or(r.MaxInterval, math.MaxInt64),
		Jitter:     r.Jitter,
	}
	reports := newReporter(r.Observer, r.Logger)

	return func(msg *message.Message) ([]*message.Message, error) {
		state := flow.Of(msg)
		ctx := msg.Context()
		timeout := r.timeout(ctx)
		for attempt := 1; ; attempt++ {
			state.Attempts++
			produced, err := runAttempt(h, msg, state.Attempts, timeout)
			if err == nil {
				return produced, nil
			}
			if state.FirstFailedAt.IsZero() {
				state.FirstFailedAt = time.Now()
			}

			mark := markOf(err)
			// A message that has yielded no longer holds a place among the running handlers.
			if attempt == maxAttempts || !mark.retryable() || flow.Closed(msg.Acked()) || state.Yielded ||
				mark.wish == retryLater && (state.WaitsInBroker || mark.after > maxRetryAfter) {
				return nil, err
			}
			wait := max(waits.After(attempt), mark.after)
			if !state.ShuttingDown(ctx) {
				reports.report(msg, Event{Outcome: recoverer.Retried, Attempts: state.Attempts, Err: err, Wait: wait})
			}
			if !state.Wait(ctx, wait) {
				return nil, interruption(err)
			}
		}
	}
}

func (r Retry) validate() error {
	switch {
	case r.MaxAttempts < 0:
		return errors.New("MaxAttempts must not be negative")
	case r.InitialInterval < 0 || r.MaxInterval < 0 || r.AttemptTimeout < 0 || r.MaxRetryAfter < 0:
		return errors.New("InitialInterval, MaxInterval, AttemptTimeout and MaxRetryAfter must not be negative")
	case !(r.Multiplier == 0 || r.Multiplier >= 1):
		return errors.New("the Multiplier must be at least 1")
	case !(r.Jitter >= 0 && r.Jitter <= 1):
		return errors.New("the Jitter must be from 0 to 1")
	}
	return nil
}

// timeout returns the time that each attempt gets, or 0 for no limit.
func (r Retry) timeout(ctx context.Context) time.Duration {
	left := flow.TimeLeft(ctx)
	if left == 0 {
		return r.AttemptTimeout
	}
	return min(cmp.Or(r.AttemptTimeout, left), left)
}

func runAttempt(h message.HandlerFunc, msg *message.Message, number int, timeout time.Duration) ([]*message.Message, error) {
	ctx, release := flow.WithNewTimeout(msg.Context(), timeout)
	defer release()

	twin := clone(context.WithValue(ctx, attemptKey{}, number), msg)
	produced, err := callWith(h, twin, msg)
	if flow.Closed(twin.Nacked()) {
		return nil, Requeue(cmp.Or(err, errNacked))
	}
	if timeout > 0 {
		// The router publishes them after the attempt's context has ended.
		for _, out := range produced {
			out.SetContext(context.WithoutCancel(out.Context()))
		}
	}
	return produced, err
}

// interruption is the error of a delivery that a shutdown ended. The router does not log it.
func interruption(err error) error {
	if errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("%w; interrupted: %w", err, context.Canceled)
}
