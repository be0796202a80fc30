package middleware

import (
	"cmp"
	"errors"
	"time"

	"github.com/spillway/spillway/internal/attempt"
)

// Permanent marks err as not worth retrying: the message goes straight to the poison recoverer.
// Permanent(nil) is nil, so that it can wrap a call's result. [RetryAfter], [Requeue] and [Discard] stand without an error.
//
// Like the other marks, it is found through wrapping and errors.Join. Of nested marks the outermost counts.
// Of joined errors the most careful does: [Requeue], then [Unavailable], Permanent, [RetryAfter], no mark, and last [Discard].
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return attempt.NoRetry.On(err)
}

// RetryAfter marks err as worth retrying, but no sooner than d from now.
// The failed call counts as an attempt, so the retries still end.
func RetryAfter(err error, d time.Duration) error {
	return attempt.Mark{Directive: attempt.RetryLater, After: max(d, 0)}.On(cmp.Or(err, errNoReason))
}

// Unavailable marks err as the fault of a dependency and not of the message. The handler pauses, no attempt is
// charged, and the message is tried again at growing intervals until it gets through. Unavailable(nil) is nil.
//
// The pause is kept by [Retry] or the preset. Under [Recover] alone, the message is requeued.
func Unavailable(err error) error {
	if err == nil {
		return nil
	}
	return attempt.Unavailable.On(err)
}

// Requeue sends the message back to its queue after the usual pause, with no retry and no recoverer.
// It is not counted: a handler that always returns it sees the message for ever.
func Requeue(err error) error { return attempt.Requeue.On(cmp.Or(err, errNoReason)) }

// Discard acks the message although it failed. It is logged, and gone.
func Discard(err error) error { return attempt.Discard.On(cmp.Or(err, errNoReason)) }

// IsPermanent reports whether err counts as marked with [Permanent].
func IsPermanent(err error) bool { return attempt.MarkOf(err).Directive == attempt.NoRetry }

var errNoReason = errors.New("the handler gave no reason")
