// Package pipeline takes one delivery to one verdict. This file tells the whole way; the others hold its steps.
package pipeline

import (
	"cmp"
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/recoverer"
)

// Middleware runs each message of h through the pipeline. It returns nil for an ack, and an error for a requeue.
func (p *Pipeline) Middleware(h message.HandlerFunc) message.HandlerFunc {
	p.markInUse()
	manual := attempt.Manual(h)
	return func(msg *message.Message) ([]*message.Message, error) {
		growStack(0)
		if outer := attempt.Running(msg); outer != nil && outer.Owner != nil {
			return h(msg) // The middleware has been added twice.
		}
		d := p.claim(msg)
		defer d.Job.Exit()

		if d.handler.AckMode == AckManual {
			return d.handle(manual)
		}
		return d.handle(h)
	}
}

func (d *Delivery) handle(h message.HandlerFunc) ([]*message.Message, error) {
	s := &d.state
	if d.Replaced {
		return nil, nil
	}
	if s.Stopping != nil && (s.Context().Err() != nil || s.ShuttingDown()) {
		return nil, d.turnAway()
	}
	d.noteEarlyReturn()
	if d.renewIfNearLimit() {
		s.Message.Ack()
		return nil, nil
	}

	if d.Fault != nil {
		return d.settle(s, func() ([]*message.Message, attempt.Event) { return nil, d.recoverFault() })
	}
	return d.settle(s, func() ([]*message.Message, attempt.Event) {
		produced, err := d.attempts(h)
		if errors.Is(err, attempt.ErrFailedProbe) {
			return nil, attempt.Event{Outcome: recoverer.Paused}
		}
		return produced, d.handler.recovery.Decide(s, err)
	})
}

// turnAway sends back a message that cannot have even one attempt. Its pause stays owed: the context may have been
// ended by outer middleware, and the intake then keeps the message from spinning and from using up the delivery limit.
func (d *Delivery) turnAway() error {
	s := &d.state
	err := cmp.Or(s.Context().Err(), context.Canceled)
	s.Report(attempt.Event{Outcome: recoverer.Interrupted, Attempts: s.Attempts, Err: err})
	return err
}

// attempts runs the handler until it succeeds or the delivery's attempts are over.
func (d *Delivery) attempts(h message.HandlerFunc) ([]*message.Message, error) {
	s, round := &d.state, d.handler.roundFor(d.Queue)
	if err := d.countTimeouts(round.Size()); err != nil {
		return nil, err
	}
	return round.Run(s, func(ctx context.Context) ([]*message.Message, error) {
		if d.BeforeCall != nil {
			d.BeforeCall()
		}
		produced, err := d.handler.call(ctx, s, h)
		return produced, d.pauseAtHoldLimit(err)
	})
}

// settle acts on the outcome that decide returns, if it returns one. Paused stands for a failed probe.
// It calls decide again for a message that has to get its next delivery without leaving the process.
func (d *Delivery) settle(s *attempt.State, decide func() ([]*message.Message, attempt.Event)) ([]*message.Message, error) {
	for attempts, inRound := s.Attempts, s.InRound; ; s.Attempts, s.InRound = attempts, inRound {
		produced, event := decide()
		switch {
		case event.Outcome == "":
			return nil, nil
		case event.Outcome == recoverer.Paused:
			if d.makeWayForNextProbe(s) {
				s.Message.Ack()
				return nil, nil
			}
			continue
		case event.Outcome == recoverer.Handled && len(produced) > 0:
			d.followOutputs(produced)
			return produced, nil
		case event.Outcome == recoverer.Handled:
			d.noteOutcome(event)
			s.ReportHandled(event)
			return nil, nil
		}

		d.report(s, event)
		if event.Outcome != recoverer.Requeued {
			if event.Destination != "" {
				s.Message.Ack() // There is a copy, so a failure in outer middleware must not bring the original back too.
			}
			return nil, event.RouterError()
		}

		switch d.pauseAndRequeue(s, event) {
		case Copied:
			s.Message.Ack()
			return nil, nil
		case Nack:
			d.owedPause.Store(0)
			return nil, event.RouterError()
		case InPlace:
		}
	}
}

func (d *Delivery) report(s *attempt.State, event attempt.Event) {
	s.Report(event)
	d.noteOutcome(event)
}

func (d *Delivery) noteOutcome(event attempt.Event) {
	d.forgetTimeouts()
	d.holdIfCopied(event)
	switch event.Outcome {
	case recoverer.Interrupted:
	case recoverer.Requeued:
		if event.RecoverErr != nil {
			d.Queue.NoteStuck(d.id(), "cannot be parked", event.RecoverErr, event.Wait)
		}
	default:
		d.Queue.ClearStuck(d.id())
	}
}
