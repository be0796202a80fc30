package consumer

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/spillway/spillway/internal/scheduler"
)

// maxSetAside is how far messages that are set aside can raise the prefetch.
const maxSetAside = 100

// A consumer's prefetch cannot be changed, so another prefetch takes a new session. That also gives the backlog back in order.
var errResize = errors.New("the prefetch is to change")

// sizing holds the reasons, besides the scheduler's demand, for a prefetch other than the configured one.
type sizing struct {
	// singly is how many more messages are to be taken one at a time.
	singly      atomic.Int64
	singlyEnded chan struct{}
	// raised is a prefetch that leaves room beside the messages that are set aside, or 0.
	raised atomic.Int64
}

// takeSingly lets the messages ahead of an unreadable message be handled, and keeps it from charging those behind it a delivery.
func (f *feed) takeSingly() { f.singly.Store(int64(f.fullPrefetch)) }

func (z *sizing) countSettled() {
	if z.singly.Load() > 0 && z.singly.Add(-1) == 0 {
		select {
		case z.singlyEnded <- struct{}{}:
		default:
		}
	}
}

// prefetchFor returns the prefetch of a new session, or 0 for no consumer at all.
func (f *feed) prefetchFor(demand scheduler.Demand) int {
	switch {
	// Such a queue is deleted with its last consumer, so the consumer never changes.
	case f.AutoDelete:
		return f.fullPrefetch
	// A queue with x-expires is deleted when it has no consumer, so keep one while paused.
	case demand == scheduler.None && f.Queue.Arguments["x-expires"] == nil:
		return 0
	case f.singly.Load() > 0, demand != scheduler.All && !f.keepsOrder():
		return 1
	}
	return max(f.fullPrefetch, int(f.raised.Load()))
}

// wantedPrefetch is prefetchFor while there is a session.
func (n *session) wantedPrefetch(demand scheduler.Demand) int {
	if n.keepsOrder() {
		demand = scheduler.All // Giving messages back could reorder keys.
	}
	return n.prefetchFor(demand)
}

// takesOnlyProbes reports whether an outage has cut the prefetch to one message.
func (n *session) takesOnlyProbes() bool {
	demand := n.scheduled.Load().Demand
	return demand == scheduler.One && n.wantedPrefetch(demand) == 1 && !n.keepsOrder()
}

// awaitDemand returns the next session's prefetch, once the queue is not paused or ctx has ended.
func (f *feed) awaitDemand(ctx context.Context) int {
	for {
		load := f.scheduled.Load()
		if prefetch := f.prefetchFor(load.Demand); prefetch > 0 {
			return prefetch
		}
		f.trouble.Store(nil)
		select {
		case <-load.Changed:
		case <-ctx.Done():
			return 1
		}
	}
}

// cancelBeforeGrowing keeps the ack of a probe that has ended a pause from fetching one more message.
// Given back when this session ends, that message would go behind the others that a quorum queue has got back.
func (n *session) cancelBeforeGrowing() {
	if n.prefetch < n.fullPrefetch && n.wantedPrefetch(n.scheduled.Load().Demand) > n.prefetch {
		n.stopIntake(errResize)
		_ = n.link.Bounded(n.cancelConsumer)
	}
}

// awaitResize returns when the intake has ended, which it does itself if the prefetch is to change.
// A smaller prefetch waits for the running calls, which would get no retry once the intake has ended.
func (n *session) awaitResize() {
	for n.intake.Err() == nil {
		load := n.source.Load()
		if 2*load.SetAside > n.prefetch {
			n.raised.Store(int64(min(4*load.SetAside, n.fullPrefetch+maxSetAside)))
		}
		if wanted := n.wantedPrefetch(load.Demand); wanted > n.prefetch || wanted < n.prefetch && load.Calling == 0 {
			n.stopIntake(errResize)
		}
		select {
		case <-load.Changed:
		case <-n.singlyEnded:
		case <-n.intake.Done():
		}
	}
}
