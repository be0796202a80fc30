package middleware

import (
	"cmp"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/recoverer"
)

// Observer is told of each retry and each outcome. The message's ack waits for it, unless that
// was given early, so it should be quick. It must be safe for concurrent use.
// If it panics, that is logged and changes nothing.
type Observer func(Event)

// Event is a retry, or the outcome of a delivery.
type Event struct {
	// Outcome is what became of the delivery, or Retried.
	Outcome recoverer.Outcome

	// Message is a copy of the message as it was delivered.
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

type reporter struct {
	observer Observer
	logger   watermill.LoggerAdapter
}

func newReporter(observer Observer, logger watermill.LoggerAdapter) reporter {
	return reporter{observer, cmp.Or[watermill.LoggerAdapter](logger, watermill.NopLogger{})}
}

func (r reporter) report(msg *message.Message, event Event) {
	// The router traces a first-time success itself.
	notable := event.Err != nil || event.Attempts != 1
	if !notable && r.observer == nil {
		return
	}
	event.Message = msg
	event.Handler = message.HandlerNameFromCtx(msg.Context())
	if notable {
		r.log(event)
	}
	if r.observer != nil {
		r.tell(event)
	}
}

func (r reporter) tell(event Event) {
	// Settling the real message would come before the outcome's ack or requeue.
	event.Message = clone(event.Message.Context(), event.Message)
	if err := guard.Call(func() error { r.observer(event); return nil }); err != nil {
		r.logger.Error("Observer panicked", guard.Loggable(err), event.fields())
	}
}

func (r reporter) log(event Event) {
	line, fields := "Message "+string(event.Outcome), event.fields()
	switch event.Outcome {
	case recoverer.Republished, recoverer.Rejected, recoverer.Discarded, recoverer.Requeued:
		r.logger.Error(line, guard.Loggable(event.Err), fields)
		return
	}
	if event.Err != nil {
		fields["err"] = guard.Loggable(event.Err).Error()
	}
	if event.Outcome == recoverer.Retried || event.Outcome == recoverer.Interrupted {
		r.logger.Debug(line, fields)
	} else {
		r.logger.Info(line, fields)
	}
}

func (e Event) fields() watermill.LogFields {
	const maxField = 255
	fields := watermill.LogFields{
		"message_uuid": text.Line(e.Message.UUID, maxField),
		"handler_name": e.Handler,
		"attempts":     e.Attempts,
	}
	if e.Kind != "" {
		fields["kind"] = string(e.Kind)
	}
	if e.Destination != "" {
		fields["destination"] = text.Line(e.Destination, maxField)
	}
	if e.Wait > 0 {
		fields["wait"] = e.Wait
	}
	if e.RecoverErr != nil {
		fields["recover_err"] = guard.Loggable(e.RecoverErr).Error()
	}
	return fields
}
