package preset

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

// policy is a Policy with its hooks, ready to wrap a handler.
type policy struct {
	Policy
	hooks    hooks
	schedule schedule
	logger   watermill.LoggerAdapter
}

func newPolicies(base Policy, options []Option, logger watermill.LoggerAdapter) (*policy, map[string]*policy, error) {
	shared := hooks{}.with(options)
	byHandler := map[string]*policy{}
	for _, handler := range shared.handlers {
		own := shared.with(handler.options)
		err := handler.policy.problems().err()
		switch {
		case byHandler[handler.name] != nil:
			err = errors.New("it is given twice")
		case len(own.handlers) > 0:
			err = errors.New("it contains another ForHandler")
		}
		if err != nil {
			return nil, nil, fmt.Errorf("invalid ForHandler(%q): %w", handler.name, err)
		}
		byHandler[handler.name] = &policy{handler.policy, own, newSchedule(handler.policy), logger}
	}
	return &policy{base, shared, newSchedule(base), logger}, byHandler, nil
}

// wrap puts the parts in the one order that works: recover, retry, classify, ack mode, handler.
func (p *policy) wrap(h message.HandlerFunc, concurrency int) message.HandlerFunc {
	if p.AcknowledgeMode == AckManual {
		h = middleware.ManualAck(h)
	}
	if p.hooks.classifier != nil {
		h = p.hooks.classifier.Middleware(h)
	}
	local, brokered := p.retry(false).Middleware(h), p.retry(true).Middleware(h)
	if p.AcknowledgeMode == AckNone {
		local = middleware.AckFirst(concurrency)(local)
	}

	ordinary, poison := p.recoverers()
	return middleware.Recover{
		Recoverer:       ordinary,
		PoisonRecoverer: poison,
		RequeuePause:    p.RequeuePause,
		Observer:        p.hooks.observer(),
		Logger:          p.logger,
	}.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		switch d := deliveryIn(msg.Context()); {
		case d.fault != nil:
			return nil, middleware.Permanent(d.fault)
		case p.waitsInBroker(d):
			d.state.WaitsInBroker = true
			return brokered(msg)
		}
		return local(msg)
	})
}

// waitsInBroker is false for another Pub/Sub's message, and for one that is parked already: all their attempts are local.
func (p *policy) waitsInBroker(d *delivery) bool {
	return len(p.schedule.waits) > 0 && d.route.isWorkQueue()
}

func (p *policy) retry(waitsInBroker bool) middleware.Retry {
	retry := middleware.Retry{MaxAttempts: 1, AttemptTimeout: p.Retry.AttemptTimeout}
	if !p.Retry.Enabled || p.AcknowledgeMode == AckNone || waitsInBroker && !p.Retry.Stateless {
		return retry
	}
	retry.MaxAttempts = p.Retry.MaxAttempts
	retry.InitialInterval = p.Retry.InitialInterval
	retry.Multiplier = p.Retry.Multiplier
	retry.MaxInterval = p.Retry.MaxInterval
	retry.Jitter = p.Retry.Jitter
	retry.MaxRetryAfter = p.Retry.MaxRetryAfter
	retry.Observer, retry.Logger = p.hooks.observer(), p.logger
	return retry
}

func (p *policy) recoverers() (ordinary, poison recoverer.Recoverer) {
	switch {
	case !p.Retry.Enabled && p.DefaultRequeueRejected:
		ordinary, poison = Requeue, Reject
	case !p.Retry.Enabled:
		ordinary, poison = Reject, Reject
	default:
		ordinary, poison = p.Recoverer, p.PoisonRecoverer
		if p.hooks.recoverer != nil {
			ordinary = recoverer.Chain(flow.Shield(p.hooks.recoverer), Republish)
		}
		if p.hooks.poison != nil {
			poison = recoverer.Chain(flow.Shield(p.hooks.poison), Reject)
		}
	}
	return p.afterLastRound(ordinary), unlessCrashed(poison)
}

// unlessCrashed always republishes a message that reached the crash limit. Another recoverer might requeue it, or die of it.
func unlessCrashed(poison recoverer.Recoverer) recoverer.Recoverer {
	return recoverer.Func(func(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
		if failure.Kind == recoverer.Crash {
			return Republish.Recover(ctx, failure)
		}
		return poison.Recover(ctx, failure)
	})
}
