package broker

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The broker's answers to a publish that failed.
var (
	ErrUnroutable = errors.New("no queue is bound to receive it")
	ErrRefused    = errors.New("the broker refused it (is the queue full?)")
	ErrTooLarge   = errors.New("the message is too large")
	// ErrNacked is the ErrRefused of a queue that is full, or has no leader just now.
	ErrNacked = Mark(errors.New(ErrRefused.Error()), ErrRefused)
)

// Why the broker gave no answer. One error can be several of these.
var (
	// ErrTimeout means that the broker did not answer in time, so whatever was asked of it may or may not be done.
	ErrTimeout = errors.New("no answer from the broker")
	// ErrBlocked means that the broker has said that it reads no more from the connection, for a memory or disk alarm.
	ErrBlocked = errors.New("the broker blocks publishing")
	// ErrOutcomeUnknown marks a message that was sent, and so may or may not be in a queue.
	ErrOutcomeUnknown = errors.New("it may or may not have arrived")
	// ErrUnreachable means that there was no working connection, so nothing was sent.
	ErrUnreachable = errors.New("the broker cannot be reached")
	// ErrClosed is returned after Close.
	ErrClosed = errors.New("the connection to the broker has been shut down")
)

// IsRefusal reports whether err is the broker's answer, which asking again
// is unlikely to change, and not a timeout or a lost connection.
func IsRefusal(err error) bool {
	return errors.Is(err, ErrRefused) || errors.Is(err, ErrUnroutable) || errors.Is(err, ErrTooLarge) ||
		HasCode(err, amqp.AccessRefused) || HasCode(err, amqp.NotFound) || HasCode(err, amqp.PreconditionFailed)
}

// IsUnanswered reports whether the broker was out of reach, blocked or silent, which says nothing about the message.
func IsUnanswered(err error) bool {
	return errors.Is(err, ErrUnreachable) || errors.Is(err, ErrBlocked) || errors.Is(err, ErrTimeout) || errors.Is(err, ErrOutcomeUnknown)
}

// HasCode reports whether the broker refused something with the given AMQP reply code.
func HasCode(err error, code int) bool {
	var refusal *amqp.Error
	return errors.As(err, &refusal) && refusal.Code == code
}

// Mark returns an error with the text of err, for which [errors.Is] also finds kind.
func Mark(err, kind error) error { return marked{err, kind} }

type marked struct {
	error
	kind error
}

func (m marked) Unwrap() []error { return []error{m.error, m.kind} }
