package middleware

import (
	"errors"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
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
	return classifying(h, c, attempt.NoRetry)
}

// OutageClassifier reports whether an error means that a dependency is down, as [Unavailable] would say.
// It must be safe for concurrent use. [Is] and [As] make one, as in OutageClassifier(Is(syscall.ECONNREFUSED)).
type OutageClassifier func(err error) (unavailable bool)

// Middleware marks the errors that c finds to be an outage. Put it inside any [Classifier].
func (c OutageClassifier) Middleware(h message.HandlerFunc) message.HandlerFunc {
	return classifying(h, c, attempt.Unavailable)
}

func classifying(h message.HandlerFunc, matches func(error) bool, directive attempt.Directive) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		var produced []*message.Message
		err := guard.Call(func() (err error) {
			produced, err = h(msg)
			return err
		})
		if err != nil {
			return nil, attempt.Classify(err, matches, directive)
		}
		return produced, nil
	}
}
