package attempt

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/recoverer"
)

var errPausedByHand = errors.New("Pause was called") //nolint:staticcheck // It is a method's name.

// Event is middleware.Event, which explains the fields. The two convert into each other.
type Event struct {
	Outcome     recoverer.Outcome
	Message     *message.Message
	Handler     string
	Attempts    int
	Err         error
	Wait        time.Duration
	Kind        recoverer.Kind
	Destination string
	RecoverErr  error
}

// Reporter tells the log and an observer of events.
type Reporter struct {
	Logger  watermill.LoggerAdapter
	observe func(Event)
}

// NewReporter takes an observer and a logger, both of which may be nil.
func NewReporter(observe func(Event), logger watermill.LoggerAdapter) *Reporter {
	return &Reporter{Logger: cmp.Or[watermill.LoggerAdapter](logger, watermill.NopLogger{}), observe: observe}
}

// Report tells of a retry or an outcome of the delivery.
func (s *State) Report(event Event) { s.Reporter.tell(s.Context(), s.record(event)) }

// record completes an event, and puts it into the trace and the log.
func (s *State) record(event Event) Event {
	event.Message, event.Handler = s.Delivered, s.Handler
	// When only the outputs are retried, the attempt's span lasts until they have an outcome.
	if !s.detached || event.Outcome != recoverer.Retried {
		s.finishSpan(event)
	}
	// The router traces a first-time success itself.
	if event.Err != nil || event.Attempts != 1 {
		s.Reporter.log(event)
	}
	return event
}

// ReportHandled is Report for a success that has no outputs, and that nothing but the ack follows.
// That is the common case, so the observer gets no goroutine, and a copy that shares the message's payload.
func (s *State) ReportHandled(event Event) {
	r := s.Reporter
	if r.observe == nil || s.handled.Metadata != nil {
		s.Report(event)
		return
	}
	event = s.record(event)
	event.Message = &s.handled
	s.handled.UUID, s.handled.Payload, s.handled.Metadata = s.Delivered.UUID, s.Delivered.Payload, make(message.Metadata, len(s.Delivered.Metadata))
	maps.Copy(s.handled.Metadata, s.Delivered.Metadata)
	s.handled.SetContext(s.Context())

	goesOn := false
	defer func() {
		if !goesOn {
			s.Message.Ack() // After a runtime.Goexit in the observer, the router settles nothing.
		}
	}()
	guard.Run(func() error { r.observe(event); return nil }, func(err error) { r.logPanic(err, &event) })
	goesOn = true
}

// StartSpan starts the span of the current attempt, unless tracer is nil. Report ends it.
func (s *State) StartSpan(ctx context.Context, tracer Tracer) context.Context {
	if tracer != nil {
		ctx, s.endSpan = tracer(ctx, s)
	}
	return ctx
}

func (s *State) finishSpan(event Event) {
	if end := s.endSpan; end != nil {
		s.endSpan = nil
		end(event)
	}
}

// ReportPause tells that a handler's pause has begun or ended.
func (r *Reporter) ReportPause(handler string, change scheduler.PauseChange) {
	event := Event{Outcome: recoverer.Resumed, Message: change.Message, Handler: handler, Err: change.Err}
	fields := watermill.LogFields{"handler_name": handler}
	if event.Message == nil {
		event.Message = message.NewMessage("", nil)
	} else {
		fields["message_uuid"] = text.Line(event.Message.UUID, maxField)
	}
	if change.Paused {
		event.Outcome = recoverer.Paused
		r.Logger.Error("Handler paused", guard.Loggable(cmp.Or(event.Err, errPausedByHand)), fields)
	} else {
		r.Logger.Info("Handler resumed", fields)
	}
	r.tell(event.Message.Context(), event)
}

func (r *Reporter) tell(ctx context.Context, event Event) {
	if r.observe != nil {
		// Settling the real message would come before the outcome's ack or requeue.
		event.Message = Clone(ctx, event.Message)
		r.callObserver(event)
	}
}

// callObserver is apart from tell so that an event is moved to the heap only if there is an observer.
func (r *Reporter) callObserver(event Event) {
	r.logPanic(guard.Call(func() error { r.observe(event); return nil }), &event)
}

func (r *Reporter) logPanic(err error, event *Event) {
	if err != nil {
		r.Logger.Error("Observer panicked", guard.Loggable(err), event.fields())
	}
}

func (r *Reporter) log(event Event) {
	line, fields := "Message "+string(event.Outcome), event.fields()
	switch event.Outcome {
	case recoverer.Republished, recoverer.Rejected, recoverer.Discarded, recoverer.Requeued:
		r.Logger.Error(line, guard.Loggable(event.Err), fields)
		return
	}
	if event.Err != nil {
		fields["err"] = guard.Loggable(event.Err).Error()
	}
	if event.Outcome == recoverer.Retried || event.Outcome == recoverer.Interrupted {
		r.Logger.Debug(line, fields)
	} else {
		r.Logger.Info(line, fields)
	}
}

const maxField = 255

func (e Event) fields() watermill.LogFields {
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
