package attempt

import (
	"golang.org/x/time/rate"

	"github.com/spillway/spillway/internal/flow"
)

// Limiter spaces a handler's calls. It is safe for concurrent use.
type Limiter struct {
	turns *rate.Limiter
	// next is held by the message whose turn comes next, until it has a handler's place.
	// If all could take turns meanwhile, they would run in a burst when a busy handler is free again.
	next chan struct{}
}

// NewLimiter returns a Limiter for so many calls a second.
func NewLimiter(perSecond float64) *Limiter {
	// Timers are too coarse to space more than a hundred calls a second singly.
	burst := int(min(max(perSecond/100, 1), 1e6))
	return &Limiter{turns: rate.NewLimiter(rate.Limit(perSecond), burst), next: make(chan struct{}, 1)}
}

// lock waits until the message is next, and reports false if a shutdown comes first.
func (l *Limiter) lock(s *State) bool {
	select {
	case l.next <- struct{}{}:
		return true
	default:
	}
	s.Place.Idle()
	live, release := flow.WithoutDeadline(s.Context())
	defer release()
	select {
	case l.next <- struct{}{}:
		return true
	case <-live.Done():
	case <-s.Stopping:
	}
	return false
}

func (l *Limiter) unlock() { <-l.next }

// awaitTurn reports false if a shutdown comes first.
func (l *Limiter) awaitTurn(s *State) bool {
	now := s.Clock.Now()
	turn := l.turns.ReserveN(now, 1)
	if wait := turn.DelayFrom(now); wait > 0 && !s.Wait(wait) {
		turn.CancelAt(s.Clock.Now())
		return false
	}
	return true
}
