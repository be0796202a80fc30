package middleware

import (
	"cmp"
	"errors"
	"time"
)

// Permanent marks err as not worth retrying: the message goes straight to the poison recoverer.
// Permanent(nil) is nil, so that it can wrap a call's result. The other marks are requests, and stand without an error.
//
// Like the other marks, it is found through wrapping and errors.Join. Of nested marks the outermost counts.
// Of joined errors the most careful does: [Requeue], then Permanent, [RetryAfter], no mark, and last [Discard].
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &marked{error: err, mark: mark{wish: noRetry}}
}

// RetryAfter marks err as worth retrying, but no sooner than d from now.
// The failed call counts as an attempt, so the retries still end.
func RetryAfter(err error, d time.Duration) error {
	return &marked{error: cmp.Or(err, errAsked), mark: mark{wish: retryLater, after: max(d, 0)}}
}

// Unavailable marks err as the fault of a dependency and not of the message. Unavailable(nil) is nil.
func Unavailable(err error) error {
	if err == nil {
		return nil
	}
	return &marked{error: err, mark: mark{wish: retryLater}}
}

// Requeue sends the message back to its queue after the usual pause, with no retry and no recoverer.
// It is not counted: a handler that always returns it sees the message for ever.
func Requeue(err error) error {
	return &marked{error: cmp.Or(err, errAsked), mark: mark{wish: requeue}}
}

// Discard acks the message although it failed. It is logged, and gone.
func Discard(err error) error {
	return &marked{error: cmp.Or(err, errAsked), mark: mark{wish: discard}}
}

// IsPermanent reports whether err counts as marked with [Permanent].
func IsPermanent(err error) bool { return markOf(err).wish == noRetry }

var errAsked = errors.New("the handler gave no reason")

// wish is what an error asks for. Between joined errors, the greater prevails.
type wish int

const (
	discard wish = iota - 1
	unmarked
	retryLater
	noRetry
	requeue
)

type mark struct {
	wish  wish
	after time.Duration
}

func (m mark) retryable() bool { return m.wish == unmarked || m.wish == retryLater }

type marked struct {
	error
	mark mark
}

func (m *marked) Unwrap() error { return m.error }

// markOf walks the tree itself, because errors.As would let the first of joined errors win.
func markOf(err error) mark {
	switch e := err.(type) { //nolint:errorlint // This is the unwrapping.
	case *marked:
		return e.mark
	case interface{ Unwrap() error }:
		return markOf(e.Unwrap())
	case interface{ Unwrap() []error }:
		var strongest mark
		for i, joined := range e.Unwrap() {
			m := markOf(joined)
			if i == 0 || m.wish > strongest.wish || m.wish == strongest.wish && m.after > strongest.after {
				strongest = m
			}
		}
		return strongest
	}
	return mark{}
}
