package preset

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
)

// pipeline is one handler under one policy. It keeps every requeue paced, and clear of the queue's delivery limit.
type pipeline struct {
	handle message.HandlerFunc
	pause  time.Duration
	nacks  lateNacks
}

func (p *Preset) newPipeline(policy *policy, h message.HandlerFunc) *pipeline {
	return &pipeline{handle: policy.wrap(h, p.settings.Concurrency), pause: policy.RequeuePause}
}

func (l *pipeline) run(msg *message.Message, d *delivery) ([]*message.Message, error) {
	d.pause = l.pause
	ctx := msg.Context()
	// Late nacks count toward the delivery limit too, and their messages may come back long after the pause.
	if resumeAt := l.nacks.resumeAt(l.pause); !resumeAt.IsZero() &&
		d.state.Wait(ctx, time.Until(resumeAt)) && d.route.renewOnRequeue(d.raw.Headers) && d.renew(ctx) == nil {
		return nil, nil
	}

	for attempts := d.state.Attempts; ; d.state.Attempts = attempts {
		produced, err := l.handle(msg)
		if err == nil {
			for _, out := range produced {
				withoutBookkeeping(out, d.raw)
			}
			l.nacks.watch(msg)
			return produced, nil
		}
		switch d.requeue(ctx) {
		case copied:
			return nil, nil
		case returned:
			return nil, err
		case keptBack:
		}
	}
}

// way is how a message gets its next delivery.
type way int

const (
	// returned is a plain Nack.
	returned way = iota
	// copied means that a fresh copy is at the tail of the queue, and the original can be acked.
	copied
	// keptBack means that the handler gets it again from here: it cannot be copied, and a Nack
	// could make the broker drop it. The queue may be full, and only the handler can make room.
	keptBack
)

func (d *delivery) requeue(ctx context.Context) way {
	for !d.state.ShuttingDown(ctx) && d.route.renewOnRequeue(d.raw.Headers) {
		err := d.renew(ctx)
		if err == nil {
			return copied
		}
		if !d.route.nearLimit(d.raw.Headers) || errors.Is(err, broker.ErrClosed) {
			break
		}
		d.preset.logger.Error("Message is held back, because it is near the queue's delivery limit", err,
			watermill.LogFields{"queue": d.route.queue})
		// One that has given its place to another handler holds up nobody, and must not run beside that one.
		if d.own == nil || !d.state.Yielded {
			d.state.Yielded = false
			return keptBack
		}
		d.state.Wait(ctx, d.pause)
	}
	return returned
}

func (d *delivery) renew(ctx context.Context) error {
	live, release := flow.WithoutDeadline(ctx)
	defer release()
	return d.preset.toTail(live, d.route, d.raw)
}
