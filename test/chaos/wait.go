package main

import (
	"context"
	"fmt"
	"log"
	"time"
)

const (
	// patience is how long anything may take before it counts as a hang. A publisher's idle channel can take two minutes to close.
	patience       = 150 * time.Second
	reportInterval = 15 * time.Second
	pollInterval   = 100 * time.Millisecond
)

// patiently returns a context for one wait, whose cause says what did not come.
func patiently(ctx context.Context, awaited string) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, patience, fmt.Errorf("gave up waiting %s for %s", patience, awaited))
}

func receive[T any](ctx context.Context, signals <-chan T, awaited string) (value T, err error) {
	ctx, cancel := patiently(ctx, awaited)
	defer cancel()
	select {
	case value = <-signals:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return value, err
}

// retry calls try until it succeeds. It is for states of a server, which sends no signal of its own.
func retry(ctx context.Context, awaited string, try func() error) error {
	ctx, cancel := patiently(ctx, awaited)
	defer cancel()
	for reportedAt := time.Now(); ; {
		err := try()
		if err == nil {
			return nil
		}
		if time.Since(reportedAt) > reportInterval {
			reportedAt = time.Now()
			log.Printf("still waiting for %s: %v", awaited, err)
		}
		if cause := pause(ctx, pollInterval); cause != nil {
			return fmt.Errorf("%w: %w", cause, err)
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
