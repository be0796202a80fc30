package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/scheduler"
)

const defaultMaxAttempts = 3

// AttemptFromCtx returns which call of the handler this is, counted from 1 and across rounds of delayed retry.
// It takes the message's context, and returns 1 outside [Retry].
func AttemptFromCtx(ctx context.Context) int { return max(attempt.Number(ctx), 1) }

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

	// ProbeInterval is the wait before a message that ended in [Unavailable] is tried again. It doubles,
	// with jitter, up to MaxProbeInterval. Until one gets through, all others wait. Default 1s and 30s.
	ProbeInterval, MaxProbeInterval time.Duration

	// Observer and Logger, both optional, are told of each retry and each pause.
	Observer Observer
	Logger   watermill.LoggerAdapter
}

// Middleware returns h with retries. It panics if a field is out of range.
func (r Retry) Middleware(h message.HandlerFunc) message.HandlerFunc {
	if err := r.validate(); err != nil {
		panic(fmt.Errorf("invalid middleware.Retry: %w", err))
	}
	reporter := r.Observer.reporter(r.Logger)
	// The handler's name is not known until a message arrives.
	var handler atomic.Pointer[string]
	round := attempt.Round{
		MaxAttempts: cmp.Or(r.MaxAttempts, defaultMaxAttempts),
		Waits: backoff.Exponential{
			Initial:    r.InitialInterval,
			Multiplier: cmp.Or(r.Multiplier, 1),
			Max:        cmp.Or(r.MaxInterval, math.MaxInt64),
			Jitter:     r.Jitter,
		},
		Timeout:       r.AttemptTimeout,
		MaxRetryAfter: cmp.Or(r.MaxRetryAfter, attempt.DefaultMaxRetryAfter),
	}
	own := scheduler.Standalone(scheduler.HandlerConfig{
		Probes:  scheduler.ProbeWaits(r.ProbeInterval, r.MaxProbeInterval),
		OnPause: func(change scheduler.PauseChange) { reporter.ReportPause(*handler.Load(), change) },
	})

	return func(msg *message.Message) ([]*message.Message, error) {
		state, finish := attempt.Nested(attempt.Recovering(msg), msg, reporter)
		defer finish()
		// Under the preset the pause is the preset's, where its log, its observers and its subscriber know of it.
		if state.Owner == nil {
			handler.CompareAndSwap(nil, &state.Handler)
			state.Job = own()
			defer state.Job.Exit()
		}
		return round.Run(state, func(ctx context.Context) ([]*message.Message, error) { return state.Call(ctx, h) })
	}
}

func (r Retry) validate() error {
	switch {
	case r.MaxAttempts < 0:
		return errors.New("MaxAttempts must not be negative")
	case r.InitialInterval < 0 || r.MaxInterval < 0 || r.AttemptTimeout < 0 || r.MaxRetryAfter < 0:
		return errors.New("InitialInterval, MaxInterval, AttemptTimeout and MaxRetryAfter must not be negative")
	case r.ProbeInterval < 0 || r.MaxProbeInterval < 0:
		return errors.New("ProbeInterval and MaxProbeInterval must not be negative")
	case !(r.Multiplier == 0 || r.Multiplier >= 1):
		return errors.New("the Multiplier must be at least 1")
	case !(r.Jitter >= 0 && r.Jitter <= 1):
		return errors.New("the Jitter must be from 0 to 1")
	}
	return nil
}
