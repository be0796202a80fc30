package attempt

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/outage"
)

// admit waits for all that an attempt needs: the end of a pause, its turn under the rate limit, and a handler's place.
// It reports false if a shutdown comes first.
func (r *Round) admit(s *State, first bool) (outage.Ticket, bool) {
	for {
		ticket, ok := r.enter(s, first)
		if !ok {
			return ticket, false
		}
		ok = r.takePlace(s, ticket)
		if ok && !r.stale(ticket) {
			return ticket, true
		}
		if r.Breaker != nil {
			r.Breaker.Leave(ticket, outage.Result{})
		}
		if !ok {
			return ticket, false
		}
	}
}

func (r *Round) enter(s *State, first bool) (outage.Ticket, bool) {
	if r.Breaker == nil {
		return outage.Ticket{}, true
	}
	if ticket, ok := r.Breaker.TryEnter(); ok {
		return ticket, true
	}
	defer s.notBusy()()
	s.Place.Idle()
	live, release := flow.WithoutDeadline(s.Context())
	defer release()
	return r.Breaker.Enter(live, s.Stopping, first)
}

func (r *Round) stale(ticket outage.Ticket) bool { return r.Breaker != nil && r.Breaker.Stale(ticket) }

// takePlace waits for a turn under the rate limit, and then for a handler's place.
func (r *Round) takePlace(s *State, ticket outage.Ticket) bool {
	if r.Limiter == nil {
		return s.Place.Resume()
	}
	defer s.notBusy()()
	if !r.Limiter.lock(s) {
		return false
	}
	defer r.Limiter.unlock()
	// A turn for a ticket from before a pause would be wasted, and hold up the probe.
	return r.stale(ticket) || r.Limiter.awaitTurn(s) && s.Place.Resume()
}

// notBusy stops the time that Busy returns, and restart starts it from zero.
func (s *State) notBusy() (restart func()) {
	s.busySince.Store(0)
	return func() { s.busySince.Store(time.Now().UnixNano()) }
}

// returnIfLost hands back the ticket of a probe, or of a call in the ramp-up, as soon as its delivery is lost.
// A handler that ignores its context would otherwise keep all others waiting. returned ends the watch, and reports whether it did that.
func (r *Round) returnIfLost(s *State, ticket outage.Ticket) (returned func() bool) {
	if !ticket.Limited() {
		return func() bool { return false }
	}
	ctx, msg, breaker := s.scope.Context, s.Message, r.Breaker
	var taken atomic.Bool
	stop := context.AfterFunc(ctx, func() {
		if isLost(ctx, msg) && !taken.Swap(true) {
			breaker.Leave(ticket, outage.Result{})
		}
	})
	return func() bool {
		stop()
		return taken.Swap(true)
	}
}

// isLost reports whether a message has gone back to its queue. A subscriber also cancels the context of one that has been acked.
func isLost(ctx context.Context, msg *message.Message) bool {
	return flow.Cancelled(ctx) && !flow.Closed(msg.Acked())
}

// leave tells the breaker how an attempt has ended.
func (r *Round) leave(s *State, ticket outage.Ticket, err error) outage.Action {
	if r.Breaker == nil {
		return outage.Charge
	}
	return r.Breaker.Leave(ticket, outage.Result{
		Evidence:     evidenceOf(s, err),
		Message:      s.Delivered,
		Err:          err,
		RetryAfter:   min(MarkOf(err).After, DefaultMaxRetryAfter),
		CanMove:      s.CanMove,
		FirstFailure: s.FirstFailedAt.IsZero(),
		ProbedAt:     s.ProbedAt,
	})
}

func evidenceOf(s *State, err error) outage.Evidence {
	if err == nil {
		return outage.Succeeded
	}
	if isLost(s.Context(), s.Message) {
		return outage.Nothing
	}
	switch MarkOf(err).Directive {
	case Unavailable:
		return outage.Unavailable
	case Requeue:
		return outage.Requeued
	case Unmarked, RetryLater:
		if !flow.Closed(s.Stopping) {
			return outage.Failed
		}
	}
	return outage.Nothing
}
