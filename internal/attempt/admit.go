package attempt

import (
	"time"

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
		ok = r.awaitRate(s) && s.Place.Resume()
		if ok && (r.Breaker == nil || !r.Breaker.Stale(ticket)) {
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

func (r *Round) awaitRate(s *State) bool {
	if r.Limiter == nil {
		return true
	}
	now := s.Clock.Now()
	turn := r.Limiter.ReserveN(now, 1)
	wait := turn.DelayFrom(now)
	if wait == 0 {
		return true
	}
	defer s.notBusy()()
	if !s.Wait(wait) {
		turn.CancelAt(s.Clock.Now())
		return false
	}
	return true
}

// notBusy stops the time that Busy returns, and restart starts it from zero.
func (s *State) notBusy() (restart func()) {
	s.busySince.Store(0)
	return func() { s.busySince.Store(time.Now().UnixNano()) }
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
		CanMove:      s.CanMove,
		FirstFailure: s.FirstFailedAt.IsZero(),
		ProbedAt:     s.ProbedAt,
	})
}

func evidenceOf(s *State, err error) outage.Evidence {
	if err == nil {
		return outage.Succeeded
	}
	// A subscriber also cancels the context of a message that has been acked.
	if flow.Cancelled(s.Context()) && !flow.Closed(s.Message.Acked()) {
		return outage.Nothing
	}
	switch MarkOf(err).Directive {
	case Unavailable:
		return outage.Unavailable
	case Unmarked, RetryLater:
		if !flow.Closed(s.Stopping) {
			return outage.Failed
		}
	}
	return outage.Nothing
}
