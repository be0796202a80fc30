package middleware

import (
	"cmp"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/recoverer"
)

const (
	defaultRequeuePause = time.Second
	// cancelledPause is short, because a real shutdown has to sit it out.
	cancelledPause = 100 * time.Millisecond
)

// Recover hands a message whose handler failed or panicked to a recoverer, and reports every delivery's outcome.
// If the recoverer fails, the message is requeued after a pause.
type Recover struct {
	// Recoverer takes a message that failed. Default recoverer.Requeue, with which it comes back for ever.
	Recoverer recoverer.Recoverer
	// PoisonRecoverer takes one that failed permanently. Default Recoverer.
	PoisonRecoverer recoverer.Recoverer

	// RequeuePause is the wait before a failed message is requeued. Default 1s.
	// RetryAfter lengthens it, up to five minutes.
	RequeuePause time.Duration

	// Observer and Logger, both optional, are told of each outcome.
	Observer Observer
	Logger   watermill.LoggerAdapter
}

// Middleware returns h with recovery. It panics if RequeuePause is negative.
func (r Recover) Middleware(h message.HandlerFunc) message.HandlerFunc {
	if r.RequeuePause < 0 {
		panic(errors.New("invalid middleware.Recover: RequeuePause must not be negative"))
	}
	ordinary := cmp.Or(r.Recoverer, recoverer.Requeue())
	recovery := attempt.Recovery{
		Ordinary:     attempt.Shield(ordinary),
		Poison:       attempt.Shield(cmp.Or(r.PoisonRecoverer, ordinary)),
		RequeuePause: cmp.Or(r.RequeuePause, defaultRequeuePause),
	}
	reporter := r.Observer.reporter(r.Logger)

	return func(msg *message.Message) (produced []*message.Message, err error) {
		ctx := msg.Context()
		if flow.Cancelled(ctx) {
			// A Pub/Sub that carries its publisher's context brings the message straight back with the same one.
			defer func() {
				if err != nil {
					time.Sleep(cancelledPause)
				}
			}()
		}
		state, finish := attempt.Nested(attempt.Running(msg), msg, reporter)
		defer finish()
		state.Delivered = attempt.Clone(ctx, msg)
		msg.SetContext(state.Context())

		var ack, returning bool
		defer func() {
			// After a runtime.Goexit in the handler, the router settles nothing.
			if !returning && (!ack || !msg.Ack()) {
				msg.Nack()
			}
		}()
		before := state.Attempts
		guard.Run(func() (err error) {
			produced, err = h(msg)
			return cmp.Or(err, state.FailedCall())
		}, func(failure error) {
			state.Attempts = max(state.Attempts, before+1)
			event := recovery.Decide(state, failure)
			state.Report(event)
			state.Wait(event.Wait)
			if event.Err != nil {
				produced = nil
			}
			err = event.RouterError()
			// There is a copy, so a failure in outer middleware must not bring the original back too.
			if ack = err == nil; ack && event.Destination != "" {
				msg.Ack()
			}
		})
		returning = true
		return produced, err
	}
}
