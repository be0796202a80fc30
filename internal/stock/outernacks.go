package stock

import (
	"errors"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/header"
)

// outerNacks notices the failures that the pipeline cannot see: an outer middleware's, or that of
// publishing what the handler has returned. Their only sign is the router's Nack, which the subscriber passes on at once.
type outerNacks struct {
	unsettled []watched
	seen      bool
	// warned is set once the log has said that the delivery limit is not guarded.
	warned bool
}

// watched does not hold the message itself, which would keep it in transit for ever if it never arrives.
type watched struct {
	acked, nacked <-chan struct{}
	arrival       *arrival
}

// owed returns the pause that the nacks since the last call have yet to be given.
func (o *outerNacks) owed() (pause time.Duration) {
	o.unsettled = slices.DeleteFunc(o.unsettled, func(w watched) bool {
		if flow.Closed(w.nacked) {
			pause = max(pause, w.arrival.OwedPause())
			return true
		}
		return flow.Closed(w.acked)
	})
	o.seen = o.seen || pause > 0
	return pause
}

// paceOuterNacks does for those what the pipeline does for its own requeues, on the next message's way to the router:
// it pauses, and keeps them from using up the delivery limit.
func (c *channel) paceOuterNacks(a *arrival) {
	s, nacks := c.source, &c.outerNacks
	if !flow.Closed(s.Pipeline.InUse()) {
		return
	}
	if pause := nacks.owed(); pause > 0 {
		if a.Queue != nil && a.Queue.IsStream() {
			s.Logger.Error("A message was skipped", errors.New("it was nacked outside the preset's middleware, and a stream has no requeue; "+
				"Preset.NewSubscriber would deliver it again"), watermill.LogFields{"queue": a.Queue.Queue})
		}
		select {
		case <-time.After(pause):
		case <-c.ended:
		case <-s.Open.Done():
		}
	}
	if nacks.seen && a.Queue != nil && !flow.Closed(c.ended) && a.WasReturnedOften() && a.Renew(s.Open) == nil {
		a.skip()
	}
	if nacks.seen && a.Queue == nil && !nacks.warned && header.Count(a.Raw.Headers[header.DeliveryCount]) > 0 {
		nacks.warned = true
		s.Logger.Error("Failures outside the preset's middleware are using up a queue's delivery limit", errors.New(
			"no message has reached the middleware to tell which queue it is; give each handler a subscriber on a Config of its own, or use Preset.NewSubscriber"), nil)
	}
	a.OwePause(s.Pipeline.RequeuePause())
	nacks.unsettled = append(nacks.unsettled, watched{a.Message.Acked(), a.Message.Nacked(), a})
}
