package preset

import (
	"cmp"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
)

// outerNacks notices the failures that Preset.Middleware cannot see: an outer middleware's, or that of
// publishing what the handler has returned. Their only sign is the router's Nack.
// It serves one channel, whose deliveries are decoded one at a time.
type outerNacks struct {
	unsettled []watched
	seen      bool
}

// watched does not hold the message itself, which would keep it in inTransit for ever if it never arrives.
type watched struct {
	acked, nacked <-chan struct{}
	delivery      *delivery
}

// owed returns the pause that the nacks since the last call have yet to be given.
func (o *outerNacks) owed() (pause time.Duration) {
	o.unsettled = slices.DeleteFunc(o.unsettled, func(w watched) bool {
		if flow.Closed(w.nacked) {
			pause = max(pause, time.Duration(w.delivery.pauseOnNack.Load()))
			return true
		}
		return flow.Closed(w.acked)
	})
	o.seen = o.seen || pause > 0
	return pause
}

// admit does for outer nacks what the middleware does for its own requeues, on the next message's way to the router:
// it pauses, and keeps them from using up the delivery limit. A message that it has replaced with a copy goes on acked.
func (d *delivery) admit(msg *message.Message) {
	if !flow.Closed(d.preset.inUse) {
		return
	}
	ctx, nacks := d.preset.open, &d.channel.outerNacks
	if d.state.Wait(ctx, nacks.owed()) && nacks.seen {
		// Watermill's subscriber does not say which queue a delivery is from.
		r := cmp.Or(d.route, d.channel.route.Load(), d.source.soleRoute())
		if d.replaced = r != nil && r.renewOnRequeue(d.raw.Headers) && d.preset.toTail(ctx, r, d.raw) == nil; d.replaced {
			msg.Ack()
		}
	}
	d.pauseOnNack.Store(int64(d.preset.settings.RequeuePause))
	nacks.unsettled = append(nacks.unsettled, watched{msg.Acked(), msg.Nacked(), d})
}
