package middleware

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/guard"
)

// Classifier reports whether an error is permanent. It must be safe for concurrent use.
// It sees panics too, but no error that the handler has marked itself.
type Classifier func(err error) (permanent bool)

// NeverRetry returns a Classifier for which the matching errors are permanent.
func NeverRetry(matchers ...func(error) bool) Classifier {
	return func(err error) bool {
		return slices.ContainsFunc(matchers, func(matches func(error) bool) bool { return matches(err) })
	}
}

// RetryOnly returns a Classifier for which all but the matching errors are permanent.
func RetryOnly(matchers ...func(error) bool) Classifier {
	matches := NeverRetry(matchers...)
	return func(err error) bool { return !matches(err) }
}

// Is returns a matcher that applies errors.Is with the target.
func Is(target error) func(error) bool {
	return func(err error) bool { return errors.Is(err, target) }
}

// As returns a matcher that applies errors.As with a T.
func As[T error]() func(error) bool {
	return func(err error) bool { return errors.As(err, new(T)) }
}

// Middleware marks the errors that c finds permanent. If c panics, the error stays worth retrying.
func (c Classifier) Middleware(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		var produced []*message.Message
		err := guard.Call(func() (err error) {
			produced, err = h(msg)
			return err
		})
		if err == nil {
			return produced, nil
		}
		return nil, c.classify(err)
	}
}

func (c Classifier) classify(err error) error {
	if markOf(err).wish != unmarked {
		return err
	}
	var permanent bool
	if panicked := guard.Call(func() error { permanent = c(err); return nil }); panicked != nil {
		return fmt.Errorf("%w (the classifier failed on it: %w)", err, guard.Loggable(panicked))
	}
	if permanent {
		return Permanent(err)
	}
	return err
}
