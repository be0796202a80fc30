package flow

import (
	"context"
	"errors"
	"time"
)

// Cancelled tells a shutdown from a deadline, which is a failure.
func Cancelled(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }

// WithoutDeadline returns a context that ends when ctx is cancelled, but not when its deadline passes.
func WithoutDeadline(ctx context.Context) (_ context.Context, release func()) {
	if _, ok := ctx.Deadline(); !ok {
		return ctx, func() {}
	}
	live, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		if Cancelled(ctx) {
			cancel()
		}
	})
	return live, func() {
		stop()
		cancel()
	}
}

// TimeLeft returns the time until the deadline of ctx, which is never less than 1, or 0 if there is none.
func TimeLeft(ctx context.Context) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return 0
	}
	return max(time.Until(deadline), 1)
}

// WithNewTimeout replaces the deadline of ctx with a timeout from now, or with none if that is 0.
func WithNewTimeout(ctx context.Context, timeout time.Duration) (_ context.Context, release func()) {
	live, releaseLive := WithoutDeadline(ctx)
	if timeout == 0 {
		return live, releaseLive
	}
	limited, cancel := context.WithTimeout(live, timeout)
	return limited, func() {
		cancel()
		releaseLive()
	}
}
