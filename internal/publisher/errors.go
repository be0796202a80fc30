package publisher

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/middleware"
)

var (
	// ErrClosed is returned after Close.
	ErrClosed = broker.Mark(errors.New("the publisher is closed"), broker.ErrClosed)
	// ErrMarshal marks a failure of the marshaler.
	ErrMarshal = errors.New("the message cannot be marshaled")
)

// markRefusal makes ErrRefused cover the broker's other ways to say no, such as a missing permission.
func markRefusal(err error) error {
	if resultOf(err) == middleware.PublishRefused {
		return broker.Mark(err, broker.ErrRefused)
	}
	return err
}

func resultOf(err error) middleware.PublishResult {
	switch {
	case err == nil:
		return middleware.PublishConfirmed
	case errors.Is(err, ErrMarshal):
		return middleware.PublishAborted
	case errors.Is(err, broker.ErrUnroutable):
		return middleware.PublishUnroutable
	case errors.Is(err, broker.ErrBlocked):
		return middleware.PublishBlocked
	case errors.Is(err, broker.ErrOutcomeUnknown):
		return middleware.PublishUnknown
	case errors.Is(err, broker.ErrUnreachable):
		return middleware.PublishUnreachable
	case broker.IsRefusal(err):
		return middleware.PublishRefused
	}
	return middleware.PublishAborted
}

// failures returns the messages whose outcome is an error, and one error for them all.
// Its text is that of the first, and [errors.Is] finds each.
func failures(messages []*message.Message, outcomes []error) (failed []*message.Message, _ error) {
	var causes []error
	for i, err := range outcomes {
		if err != nil {
			failed, causes = append(failed, messages[i]), append(causes, err)
		}
	}
	switch {
	case failed == nil:
		return nil, nil
	case len(messages) == 1:
		return failed, causes[0]
	}
	summary := fmt.Errorf("%d of %d messages failed, first %s: %w", len(failed), len(messages), quotedUUID(failed[0]), causes[0])
	return failed, callError{broker.Mark(summary, errors.Join(causes...)), outcomes}
}

// callError is the error of a call with several messages.
type callError struct {
	error
	outcomes []error
}

func (e callError) Unwrap() error { return e.error }

// Outcomes takes the error of a call with n messages, and returns an error or nil for each.
// It returns false if the error does not tell which messages are to blame.
func Outcomes(err error, n int) ([]error, bool) {
	if err == nil || n == 1 {
		return slices.Repeat([]error{err}, n), true
	}
	var call callError
	if errors.As(err, &call) && len(call.outcomes) == n && !errors.Is(err, ErrMarshal) {
		return call.outcomes, true
	}
	return nil, false
}

func quotedUUID(msg *message.Message) string { return strconv.Quote(text.Cut(msg.UUID, 64)) }
