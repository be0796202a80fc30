package consumer

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/internal/mover"
)

// parcel is a follower or a marker on its way to a key's queue.
type parcel struct {
	key       *heldKey
	publish   func(line *mover.Line, done func(error))
	confirmed func()
}

// forward is called with mu.
func (h *holds) forward(k *heldKey, d *delivery) {
	k.forwarded++
	k.isEmpty = false
	tag := d.Raw.DeliveryTag
	h.send(parcel{k, func(line *mover.Line, done func(error)) { line.Forward(&d.Raw, k.queue, done) }, func() { h.session.acks.ack(tag) }})
}

// send puts a parcel into its key's queue, behind all that was sent before. It is called with mu.
func (h *holds) send(p parcel) {
	n, k := h.session, p.key
	if n.intake.Err() != nil {
		return
	}
	if !k.declared {
		if err := h.declareQueue(n.intake, k); err != nil {
			h.startOver(p, err)
			return
		}
		k.declared = true
	}
	n.busy.Add(1)
	p.publish(h.line, func(err error) {
		defer n.busy.Done()
		if k.failed.Load() {
			return
		}
		if err = h.receive(p, err); err != nil {
			h.startOver(p, err)
		}
	})
}

// receive takes the broker's answer to a parcel, and returns an error unless the parcel is safe in its queue.
func (h *holds) receive(p parcel, answer error) error {
	if answer != nil {
		return answer
	}
	if err := h.clearUnproven(p.key); err != nil {
		return err
	}
	h.session.Queue.ClearStuck(p.key.queue.Queue)
	p.confirmed()
	return nil
}

// startOver ends the session, because a later follower must not get into a queue that an earlier follower has missed.
// All that is unacked then comes again, in order.
func (h *holds) startOver(p parcel, cause error) {
	n := h.session
	p.key.failed.Store(true)
	h.failed.Do(func() {
		if n.intake.Err() != nil {
			return
		}
		n.stopIntake(errResize)
		n.Logger.Error("The later messages of a held key cannot be put aside, and consuming starts over once they can", cause,
			watermill.LogFields{"queue": p.key.queue.Queue})
		n.busy.Go(func() { h.insist(p, cause) })
	})
}

// insist keeps the session's channel open until the parcel that has failed is in its queue.
// Each close of the channel would count toward the delivery limit of every message in the prefetch.
func (h *holds) insist(p parcel, cause error) {
	n := h.session
	n.Queue.NoteStuck(p.key.queue.Queue, "cannot be put aside", cause, n.Pipeline.RequeuePause())
	h.mu.Lock() // A send that has found the intake open ends first.
	line := h.line
	h.mu.Unlock()
	line.Close()

	for failures := 1; cause != nil; failures++ {
		wait := max(n.Pipeline.RequeuePause(), n.Reconnect.After(failures))
		n.Queue.NoteStuck(p.key.queue.Queue, "cannot be put aside", cause, wait)
		h.discardIfUnproven(p.key, cause)
		select {
		case <-time.After(wait):
			cause = h.sendAlone(n.alive, p)
		case <-n.lost:
			return
		case <-n.stopping:
			return
		}
	}
}

func (h *holds) sendAlone(ctx context.Context, p parcel) error {
	h.mu.Lock()
	err := h.declareQueue(ctx, p.key)
	h.mu.Unlock()
	if err != nil {
		return err
	}
	line := h.session.Mover.NewLine()
	p.publish(line, func(answer error) { err = h.receive(p, answer) })
	line.Close()
	return err
}
