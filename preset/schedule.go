package preset

import (
	"slices"
	"time"

	"github.com/spillway/spillway/internal/backoff"
)

// schedule lists the waits that a message spends in the broker. Its x-retry-count says how far it has come.
type schedule struct {
	// withinRound are the waits between the attempts of a round, if each is a delivery of its own.
	withinRound   []time.Duration
	betweenRounds []time.Duration
	// waits are the different waits of both kinds, ascending.
	waits []time.Duration
}

func newSchedule(policy Policy) schedule {
	retry := policy.Retry
	if !retry.Enabled || policy.AcknowledgeMode == AckNone {
		return schedule{}
	}
	s := schedule{betweenRounds: slices.Clone(policy.DelayedRetry)}
	if !retry.Stateless {
		// No jitter: each wait is a queue.
		growth := backoff.Exponential{Initial: retry.InitialInterval, Multiplier: retry.Multiplier, Max: retry.MaxInterval}
		for attempt := 1; attempt < retry.MaxAttempts; attempt++ {
			s.withinRound = append(s.withinRound, growth.After(attempt).Round(time.Millisecond))
		}
	}
	s.waits = slices.Concat(s.withinRound, s.betweenRounds)
	slices.Sort(s.waits)
	s.waits = slices.Compact(s.waits)
	return s
}

// next returns the wait for a message that has been sent back so many times, or false if that was the last.
func (s schedule) next(retries int) (time.Duration, bool) {
	deliveries := len(s.withinRound) + 1
	round, position := retries/deliveries, retries%deliveries
	switch {
	case round <= len(s.betweenRounds) && position < len(s.withinRound):
		return s.withinRound[position], true
	case round < len(s.betweenRounds):
		return s.betweenRounds[round], true
	}
	return 0, false
}

// covering returns the shortest wait that lasts at least d, or else the longest.
func (s schedule) covering(d time.Duration) time.Duration {
	i, _ := slices.BinarySearch(s.waits, d)
	return s.waits[min(i, len(s.waits)-1)]
}
