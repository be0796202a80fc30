// Package recoverer decides what becomes of a message that its handler has failed on for good.
// It works on any Pub/Sub. For RabbitMQ's error and dead-letter exchanges, see preset.Recovery.
package recoverer

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Recoverer disposes of a failed message. It must be safe for concurrent use.
type Recoverer interface {
	// Recover does the work, and then says what it did. Unless the verdict is [Requeued], the message is acked.
	// After an error or a panic the verdict is ignored: the next in the [Chain] takes over, or the message is requeued.
	Recover(ctx context.Context, failure Failure) (Verdict, error)
}

// Func is a Recoverer of one function.
type Func func(ctx context.Context, failure Failure) (Verdict, error)

// Recover calls f.
func (f Func) Recover(ctx context.Context, failure Failure) (Verdict, error) { return f(ctx, failure) }

// Failure describes a message that failed, and why.
type Failure struct {
	// Message is as it was delivered, whatever the handler did to it. Acking it has no effect.
	Message *message.Message
	// Handler and Topic are those of the router's handler.
	Handler, Topic string

	// Err is the last attempt's error.
	Err  error
	Kind Kind
	// RetryAfter is the wait that Err asked for with middleware.RetryAfter, or 0.
	RetryAfter time.Duration

	// Attempts counts the handler's calls, those of earlier rounds of delayed retry included.
	Attempts                    int
	FirstFailedAt, LastFailedAt time.Time
}

// Kind says how a message failed. Later releases may add kinds.
type Kind string

const (
	// Exhausted is an error that outlasted the attempts.
	Exhausted Kind = "exhausted"
	// Panic is a panic that did. Err holds Watermill's middleware.RecoveredPanicError.
	Panic Kind = "panic"
	// Permanent is an error that was marked or classified as not worth retrying.
	Permanent Kind = "permanent"
	// Undecodable is a message that could not be decoded.
	Undecodable Kind = "undecodable"
	// Crash is a message that reached the crash limit. The preset parks it without asking a recoverer of yours.
	Crash Kind = "crash"
)

// Verdict reports what a Recoverer has done. The zero Verdict requeues.
type Verdict struct {
	Outcome Outcome
	// Destination names where the copy now is. Rejected, Republished and Delayed need one:
	// without it the verdict counts as an error, since nothing shows that there is a copy.
	Destination string
	// RecoverErr is why an earlier recoverer failed, if this verdict is that of a fallback. [Chain] sets it.
	RecoverErr error
}

// Outcome is what became of a delivery. Later releases may add outcomes.
type Outcome string

const (
	// Handled means that the work is done. The message is acked.
	Handled Outcome = "handled"
	// Republished means that a copy is parked at the error destination. The message is acked.
	Republished Outcome = "republished"
	// Rejected means that the message is parked at the dead-letter destination.
	Rejected Outcome = "rejected"
	// Delayed means that a copy waits in the broker for another attempt. The message is acked.
	Delayed Outcome = "delayed"
	// Discarded means that the message is acked without a copy, and so is gone.
	Discarded Outcome = "discarded"
	// Requeued means that the message goes back to its queue after a pause.
	Requeued Outcome = "requeued"

	// Retried is for observers only: an attempt failed, and another follows within the same delivery.
	Retried Outcome = "retried"
	// Interrupted is for observers only: a shutdown sent the message back to its queue, at no cost in attempts.
	Interrupted Outcome = "interrupted"
	// Paused is for observers only, and is about a handler: it takes no messages, for an outage or by hand.
	Paused Outcome = "paused"
	// Resumed is for observers only: the handler's pause is over.
	Resumed Outcome = "resumed"
)
