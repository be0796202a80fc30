package middleware

import (
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/recoverer"
)

// Observer is told of each retry, outcome and pause. The message's ack waits for it, unless that
// was given early or the handler returned messages, so it should be quick. It must be safe for concurrent use.
// If it panics, that is logged and changes nothing.
type Observer func(Event)

// Event is a retry, the outcome of a delivery, or the beginning or end of a handler's pause.
type Event struct {
	// Outcome is what became of the delivery, or Retried, Paused or Resumed.
	Outcome recoverer.Outcome

	// Message is a copy of the message as it was delivered. For Paused and Resumed it is the
	// message whose call made the change, or an empty one if that was made by hand.
	Message *message.Message
	// Handler is the name of the router's handler.
	Handler string
	// Attempts counts the handler's calls so far, those of earlier rounds of delayed retry included.
	Attempts int

	// Err is the handler's error, if it failed.
	Err error
	// Wait is the pause that follows, for Retried and Requeued.
	Wait time.Duration

	// Kind is set if the message went to a recoverer and was not Delayed, and Destination if there is a copy.
	Kind        recoverer.Kind
	Destination string
	// RecoverErr is why a recoverer failed. The Outcome is then that of its fallback, or Requeued.
	RecoverErr error
}

func (o Observer) reporter(logger watermill.LoggerAdapter) *attempt.Reporter {
	if o == nil {
		return attempt.NewReporter(nil, logger)
	}
	return attempt.NewReporter(func(event attempt.Event) { o(Event(event)) }, logger)
}
