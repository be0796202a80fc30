package attempt

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spillway/spillway/internal/guard"
)

// Directive is what an error asks for. Between joined errors, the greater prevails.
type Directive int

// These are the marks of package middleware.
const (
	Discard Directive = iota - 1
	Unmarked
	RetryLater
	NoRetry
	// Postponed is Spillway's own: see Postpone.
	Postponed
	Unavailable
	Requeue
)

// Postpone marks the error of a call that had to wait for something that is no fault of its message, such as a lock.
// The call is not charged, and pauses nothing. The message keeps its key, gives up its slot, and is called again after the wait.
func Postpone(err error, wait time.Duration) error {
	return Mark{Directive: Postponed, After: max(wait, time.Millisecond)}.On(err)
}

// Mark is a directive, with the wait that goes with RetryLater and Postponed.
type Mark struct {
	Directive Directive
	After     time.Duration
}

// On returns err with the mark.
func (m Mark) On(err error) error { return &marked{err, m} }

// On returns err marked with the directive.
func (d Directive) On(err error) error { return Mark{Directive: d}.On(err) }

type marked struct {
	error
	mark Mark
}

func (m *marked) Unwrap() error { return m.error }

// MarkOf walks the tree itself, because errors.As would let the first of joined errors win.
func MarkOf(err error) Mark {
	switch e := err.(type) { //nolint:errorlint // This is the unwrapping.
	case *marked:
		return e.mark
	case interface{ Unwrap() error }:
		return MarkOf(e.Unwrap())
	case interface{ Unwrap() []error }:
		var strongest Mark
		for i, joined := range e.Unwrap() {
			m := MarkOf(joined)
			if i == 0 || m.Directive > strongest.Directive || m.Directive == strongest.Directive && m.After > strongest.After {
				strongest = m
			}
		}
		return strongest
	}
	return Mark{}
}

// Classify marks err with the directive if it has no mark yet and matches, which may be nil, says so.
func Classify(err error, matches func(error) bool, directive Directive) error {
	if err == nil || matches == nil || MarkOf(err).Directive != Unmarked {
		return err
	}
	var matched bool
	if panicked := guard.Call(func() error { matched = matches(err); return nil }); panicked != nil {
		return fmt.Errorf("%w (the classifier failed on it: %w)", err, guard.Loggable(panicked))
	}
	if matched {
		return directive.On(err)
	}
	return err
}

// Interruption returns the error of a delivery that a shutdown ended. The router does not log it.
func Interruption(err error) error {
	switch {
	case err == nil:
		return context.Canceled
	case errors.Is(err, context.Canceled):
		return err
	}
	return fmt.Errorf("%w; interrupted: %w", err, context.Canceled)
}
