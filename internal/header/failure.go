package header

import (
	"time"

	"github.com/spillway/spillway/internal/text"
)

// The longest values written, in bytes.
const (
	maxName  = 255
	maxError = 4 << 10
	maxStack = 16 << 10
)

// Failure is what a copy's headers say about why the message failed.
type Failure struct {
	Queue, Topic, Handler string
	Kind, Error, Stack    string
	Attempts              int
	FirstAt, LastAt       time.Time
}

// ReadFailure returns whatever headers record of a failure.
func ReadFailure(headers map[string]any) Failure {
	failure := Failure{
		Queue:    String(headers[Queue]),
		Topic:    String(headers[Topic]),
		Handler:  String(headers[Handler]),
		Kind:     String(headers[Kind]),
		Error:    String(headers[Exception]),
		Stack:    String(headers[Stacktrace]),
		Attempts: Count(headers[Attempts]),
		FirstAt:  Time(headers[FirstFailedAt]),
		LastAt:   Time(headers[LastFailedAt]),
	}
	if failure.Error == "" {
		failure.Error = String(headers[ExceptionMessage])
	}
	return failure
}

// Write puts the failure in headers, in place of any earlier one.
// Empty fields are left out, so the zero Failure clears them.
func (f Failure) Write(headers map[string]any) {
	set := func(name, value string) {
		if value == "" {
			delete(headers, name)
		} else {
			headers[name] = value
		}
	}
	reason := text.Block(f.Error, maxError)
	set(Exception, reason)
	set(ExceptionMessage, reason)
	set(Stacktrace, text.Block(f.Stack, maxStack))
	set(Queue, f.Queue)
	set(Topic, text.Line(f.Topic, maxName))
	set(Handler, text.Line(f.Handler, maxName))
	set(Kind, f.Kind)
	set(FirstFailedAt, formatTime(f.FirstAt))
	set(LastFailedAt, formatTime(f.LastAt))

	// Not every release that may replay a parked message knows this count.
	if f.Kind != "" {
		delete(headers, Requeues)
	}
	delete(headers, Attempts)
	if f.Attempts > 0 {
		headers[Attempts] = int64(f.Attempts)
	}
}

// ResetBudget removes the failure and every count of attempts, so that a message starts as one that has never failed.
func ResetBudget(headers map[string]any) {
	Failure{}.Write(headers)
	for _, name := range []string{RetryCount, RoundAttempts, Requeues, ProbedAt} {
		delete(headers, name)
	}
}

// An AMQP timestamp counts whole seconds, so times are written as text.
func formatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}
