package preset

import (
	"cmp"
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
)

// Middleware retries, classifies, acks and parks as the settings say. Add it to the router, or to single handlers.
//
// Middleware added after it runs once for each attempt, and sees the handler's error, so a transaction belongs there.
// Middleware added before it runs once for each delivery, sees no error for a message
// that was parked or delayed, and must pass on the message itself and not a copy.
//
// A message from another Pub/Sub has all its attempts in the process, and is then parked in RabbitMQ like any other.
func (p *Preset) Middleware(h message.HandlerFunc) message.HandlerFunc {
	p.installed()
	// The handler's name is not known until a message arrives.
	fallback := p.newPipeline(p.policy, h)
	byHandler := make(map[string]*pipeline, len(p.byHandler))
	for name, own := range p.byHandler {
		byHandler[name] = p.newPipeline(own, h)
	}

	return func(msg *message.Message) ([]*message.Message, error) {
		growStack(0)
		d := p.claim(msg)
		if d.channel != nil {
			d.channel.route.Store(d.route)
			d.channel.markGuarded()
		}
		if d.replaced {
			return nil, nil
		}
		if d.fault != nil {
			if flow.Closed(msg.Nacked()) {
				return nil, context.Canceled // it has only asked whether we are here
			}
			d.fillIn(msg)
		}
		if d.own != nil {
			d.own.Hold()
			defer d.own.Release()
		}
		return cmp.Or(byHandler[d.handler], fallback).run(msg, d)
	}
}
