package consumer

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/spillway/spillway/internal/outage"
)

// maxSetAside is how far messages that are set aside can raise the prefetch.
const maxSetAside = 100

// A consumer's prefetch cannot be changed, so another one takes a new session. That also gives the backlog back in order.
var errResize = errors.New("the prefetch is to change")

// sizing holds the reasons for a prefetch other than the configured one.
type sizing struct {
	sizeChanged chan struct{}
	// breaker is that of the queue's handler, once a message has reached it.
	breaker atomic.Pointer[outage.Breaker]
	// singly is how many more messages are to be taken one at a time.
	singly atomic.Int64
	// raised is a prefetch that leaves room beside the messages that are set aside, or 0.
	raised atomic.Int64
	// shrinking is set while a smaller prefetch waits for the running calls to end.
	shrinking atomic.Bool
	// ackedAhead is set if outer middleware acks messages before the pipeline has them. A pause does not stop their calls.
	ackedAhead atomic.Bool
}

func (z *sizing) announceSize() {
	select {
	case z.sizeChanged <- struct{}{}:
	default:
	}
}

func (z *sizing) follow(breaker *outage.Breaker) {
	if z.breaker.Load() != breaker {
		z.breaker.Store(breaker)
		z.announceSize()
	}
}

// takeSingly lets the messages ahead of an unreadable one be handled, and keeps it from charging those behind it a delivery.
func (s *Subscription) takeSingly() { s.singly.Store(int64(s.Consume.Qos.PrefetchCount)) }

func (z *sizing) countSettled() {
	if z.singly.Load() > 0 && z.singly.Add(-1) == 0 {
		z.announceSize()
	}
}

// makeRoom raises the prefetch before so many messages that are set aside take most of it.
func (n *session) makeRoom(setAside int) {
	if 2*setAside > n.prefetch {
		n.raised.Store(int64(min(4*setAside, n.Consume.Qos.PrefetchCount+maxSetAside)))
		n.announceSize()
	}
}

// demand returns how much of the queue the handler wants, and a channel that is closed when that may have changed.
func (s *Subscription) demand() (outage.Demand, <-chan struct{}) {
	breaker := s.breaker.Load()
	// Giving messages back could reorder keys, and a queue that deletes itself needs its consumer.
	if breaker == nil || s.Queue.RetriesInPlace() || s.AutoDelete {
		return outage.All, nil
	}
	return breaker.Demand()
}

// wantedPrefetch returns 0 for no consumer at all, and the channel that demand returns.
func (s *Subscription) wantedPrefetch() (prefetch int, demandChanged <-chan struct{}) {
	demand, demandChanged := s.demand()
	// A queue that expires when it is unused needs one too.
	if demand == outage.None && s.Queue.Arguments["x-expires"] != nil {
		demand = outage.One
	}
	switch {
	case demand == outage.None:
		return 0, demandChanged
	case demand == outage.One, s.singly.Load() > 0 && !s.AutoDelete:
		return 1, demandChanged
	case s.AutoDelete:
		return s.Consume.Qos.PrefetchCount, nil
	}
	return max(s.Consume.Qos.PrefetchCount, int(s.raised.Load())), demandChanged
}

// takesOnlyProbes reports whether an outage has cut the prefetch to one message.
func (s *Subscription) takesOnlyProbes() bool {
	demand, _ := s.demand()
	return demand == outage.One
}

// awaitDemand returns the next session's prefetch, once the handler is not paused by hand or ctx has ended.
func (s *Subscription) awaitDemand(ctx context.Context) int {
	for {
		prefetch, demandChanged := s.wantedPrefetch()
		if prefetch > 0 {
			return prefetch
		}
		s.trouble.Store(nil)
		select {
		case <-demandChanged:
		case <-ctx.Done():
			return 1
		}
	}
}

// cancelBeforeGrowing keeps the ack of a probe that has ended a pause from fetching one more message.
// Given back when this session ends, that one would go behind the others that a quorum queue has got back.
func (n *session) cancelBeforeGrowing() {
	if n.prefetch >= n.Consume.Qos.PrefetchCount {
		return
	}
	if wanted, _ := n.wantedPrefetch(); wanted > n.prefetch {
		n.stopIntake(errResize)
		_ = n.link.Bounded(func() error { return n.channel.Cancel(n.tag, false) })
	}
}

// awaitResize returns when the intake has ended, which it does itself if the prefetch is to change.
//
// No message is taken until this session's calls have ended. So a pause does not end it while
// one runs: if that is slow, as calls to a failing dependency are, no probe could be made meanwhile.
func (n *session) awaitResize() {
	defer n.shrinking.Store(false)
	for n.intake.Err() == nil {
		wanted, demandChanged := n.wantedPrefetch()
		n.shrinking.Store(wanted < n.prefetch)
		if wanted > n.prefetch || wanted < n.prefetch && (len(n.slots) == 0 || n.ackedAhead.Load()) {
			n.stopIntake(errResize)
		}
		select {
		case <-demandChanged:
		case <-n.sizeChanged:
		case <-n.intake.Done():
		}
	}
}
