package recoverer

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/header"
)

// Republish publishes a copy of the message to an error topic, with the failure in its metadata.
// The copy is as safe as the publisher makes it, so turn on its confirms.
func Republish(publisher message.Publisher, topic string) Recoverer {
	return publish(publisher, topic, Republished)
}

// Reject is [Republish] for a dead-letter topic. Watermill has no reject of its own:
// a Nack requeues. To drop a message, use [Discard].
func Reject(publisher message.Publisher, topic string) Recoverer {
	return publish(publisher, topic, Rejected)
}

// Requeue sends the message back to its queue after a pause.
// Nothing counts these returns: a message that always fails comes back for ever.
func Requeue() Recoverer { return always(Requeued) }

// Discard acks the message, which is then gone. The outcome's log line is all that remains of it.
func Discard() Recoverer { return always(Discarded) }

// Chain tries each Recoverer in turn, until one neither fails nor panics.
func Chain(recoverers ...Recoverer) Recoverer {
	return Func(func(ctx context.Context, failure Failure) (Verdict, error) {
		var failures error
		for _, next := range recoverers {
			var verdict Verdict
			err := guard.Catch(func() (err error) {
				if verdict, err = next.Recover(ctx, failure); err != nil {
					return err
				}
				return verdict.check()
			})
			if err == nil {
				verdict.RecoverErr = then(failures, verdict.RecoverErr)
				return verdict, nil
			}
			failures = then(failures, err)
		}
		if failures == nil {
			failures = errors.New("the chain has no recoverer")
		}
		return Verdict{}, failures
	})
}

// then joins errors on one line.
func then(first, second error) error {
	switch {
	case first == nil:
		return second
	case second == nil:
		return first
	}
	return fmt.Errorf("%w; %w", first, second)
}

func (v Verdict) check() error {
	switch v.Outcome {
	case "", Requeued, Handled, Discarded:
		return nil
	case Republished, Rejected, Delayed:
		if v.Destination == "" {
			return fmt.Errorf("the verdict %q names no destination: a recoverer makes the copy itself, and says where it is", v.Outcome)
		}
		return nil
	}
	return fmt.Errorf("%q is not a verdict that a recoverer can give", v.Outcome)
}

func always(outcome Outcome) Recoverer {
	return Func(func(context.Context, Failure) (Verdict, error) { return Verdict{Outcome: outcome}, nil })
}

func publish(publisher message.Publisher, topic string, outcome Outcome) Recoverer {
	return Func(func(ctx context.Context, failure Failure) (Verdict, error) {
		headers := make(map[string]any, len(failure.Message.Metadata))
		for name, value := range failure.Message.Metadata {
			headers[name] = value
		}
		reason, stack := guard.Describe(failure.Err)
		header.Failure{
			Topic:    failure.Topic,
			Handler:  failure.Handler,
			Kind:     string(failure.Kind),
			Error:    reason,
			Stack:    stack,
			Attempts: failure.Attempts,
			FirstAt:  failure.FirstFailedAt,
			LastAt:   failure.LastFailedAt,
		}.Write(headers)
		headers[header.Format] = header.FormatVersion

		parked := message.NewMessageWithContext(ctx, failure.Message.UUID, failure.Message.Payload)
		for name, value := range headers {
			parked.Metadata.Set(name, fmt.Sprint(value))
		}
		if err := publisher.Publish(topic, parked); err != nil {
			return Verdict{}, fmt.Errorf("cannot publish to topic %q: %w", topic, err)
		}
		return Verdict{Outcome: outcome, Destination: topic}, nil
	})
}
