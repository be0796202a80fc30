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
}

func (p *Preset) newPipeline(policy *policy, h message.HandlerFunc) *pipeline {
	return &pipeline{handle: policy.wrap(h, p.settings.Concurrency), pause: policy.RequeuePause}
}

func (l *pipeline) run(msg *message.Message, d *delivery) ([]*message.Message, error) {
	d.pause = l.pause
	d.pauseOnNack.Store(int64(l.pause))
	ctx, attempts := msg.Context(), d.state.Attempts
	allowed := flow.TimeLeft(ctx)

	produced, err := l.handle(msg)
	for err != nil {
		switch d.requeue(ctx) {
		case copied:
			msg.Ack() // now, or an outer middleware's failure would keep both
			return nil, nil
		case returned:
			d.pauseOnNack.Store(0) // it has had its pause
			return nil, err
		case keptBack:
			d.state.Attempts = attempts
			produced, err = l.handleAgain(msg, allowed)
		}
	}
	for _, out := range produced {
		withoutBookkeeping(out, d.raw)
	}
	return produced, nil
}

// handleAgain starts the message's deadline afresh, as a new delivery would.
func (l *pipeline) handleAgain(msg *message.Message, allowed time.Duration) ([]*message.Message, error) {
	defer msg.SetContext(msg.Context())
	ctx, release := flow.WithNewTimeout(msg.Context(), allowed)
	defer release()
	msg.SetContext(ctx)
	return l.handle(msg)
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
	if d.state.ShuttingDown(ctx) || !d.route.renewOnRequeue(d.raw.Headers) {
		return returned
	}
	live, release := flow.WithoutDeadline(ctx)
	defer release()
	err := d.preset.toTail(live, d.route, d.raw)
	if err == nil {
		return copied
	}
	if !d.route.nearLimit(d.raw.Headers) || errors.Is(err, broker.ErrClosed) || d.own != nil && !d.own.Resume() {
		return returned
	}
	d.state.Yielded = false
	d.preset.logger.Error("Message is held back, because it is near the queue's delivery limit", err,
		watermill.LogFields{"queue": d.route.queue})
	return keptBack
}
