package preset

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
)

// Middleware retries, classifies, acks and parks as the settings say. Add it to the router, or to single handlers.
// Middleware added after it runs once for each attempt; middleware added before it, once for each delivery,
// and must pass on the message itself and not a copy.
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
		d := p.claim(msg)
		if d.channel != nil {
			d.channel.markGuarded()
		}
		if d.fault != nil {
			if flow.Closed(msg.Nacked()) {
				return nil, context.Canceled // it has only asked whether we are here
			}
			d.fillIn(msg)
		}
		if d.own != nil {
			defer d.own.Hold()()
		}
		return cmp.Or(byHandler[d.handler], fallback).run(msg, d)
	}
}

// pipeline is one handler under one policy.
type pipeline struct {
	handle  message.HandlerFunc
	pause   time.Duration
	outputs outputWatch
}

func (p *Preset) newPipeline(policy *policy, h message.HandlerFunc) *pipeline {
	return &pipeline{handle: policy.wrap(h, p.settings.Concurrency), pause: policy.RequeuePause}
}

func (l *pipeline) run(msg *message.Message, d *delivery) ([]*message.Message, error) {
	d.pause = l.pause
	ctx := msg.Context()
	if resumeAt := l.outputs.resumeAt(l.pause); !resumeAt.IsZero() {
		// The router's nacks count toward the delivery limit too.
		if d.state.Wait(ctx, time.Until(resumeAt)) && d.route.renewOnRequeue(d.raw) && d.renew(ctx) {
			return nil, nil
		}
	}

	produced, err := l.handle(msg)
	if err != nil {
		if !d.state.ShuttingDown(ctx) && d.route.renewOnRequeue(d.raw) && d.renew(ctx) {
			return nil, nil
		}
		return nil, err
	}
	for _, out := range produced {
		withoutBookkeeping(out, d.raw)
	}
	if len(produced) > 0 {
		l.outputs.add(msg)
	}
	return produced, nil
}

// renew requeues a delivery as a fresh copy, and reports whether the original can be acked.
// Near the delivery limit it keeps trying, because a plain requeue could make the broker drop the message.
func (d *delivery) renew(ctx context.Context) bool {
	live, release := flow.WithoutDeadline(ctx)
	defer release()
	for {
		err := d.preset.toTail(live, d.route, d.raw)
		if err == nil {
			return true
		}
		if !d.route.nearLimit(d.raw) || errors.Is(err, broker.ErrClosed) || !d.state.Wait(ctx, d.pause) {
			return false
		}
		d.preset.logger.Error("Message is held back, because it is near the queue's delivery limit", err,
			watermill.LogFields{"queue": d.route.queue})
	}
}
