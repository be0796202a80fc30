package publisher

import (
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/middleware"
)

// observation holds the functions with which the observers of one message await its result.
type observation []func(middleware.PublishResult, error)

// observe tells the observers of msg, and returns the message to marshal.
func (p *Publisher) observe(msg *message.Message, topic string, to broker.Target) (*message.Message, observation) {
	if len(p.config.Observers) == 0 {
		return msg, nil
	}
	// The caller may be publishing the same message elsewhere, or may publish it again.
	event := middleware.PublishEvent{Message: msg.CopyWithContext(), Topic: topic, Exchange: to.Exchange, RoutingKey: to.RoutingKey}
	var waiting observation
	for _, observer := range p.config.Observers {
		p.guarded(func() {
			if finished := observer(event); finished != nil {
				waiting = append(waiting, finished)
			}
		})
	}
	return event.Message, waiting
}

func (p *Publisher) report(waiting observation, err error) {
	for _, finished := range slices.Backward(waiting) {
		p.guarded(func() { finished(resultOf(err), err) })
	}
}

func (p *Publisher) guarded(observe func()) {
	if err := guard.Catch(func() error { observe(); return nil }); err != nil {
		p.config.Logger.Error("Publish observer panicked", guard.Loggable(err), nil)
	}
}
