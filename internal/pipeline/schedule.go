package pipeline

import (
	"slices"
	"time"
)

// schedule lists the waits that a message spends in the broker. Its x-retry-count says how far it has come.
type schedule struct {
	// withinRound are the waits between the attempts of a round, if each is a delivery of its own.
	withinRound   []time.Duration
	betweenRounds []time.Duration
	// waits are the different waits of both kinds, ascending.
	waits []time.Duration
}

// BrokerWaits returns the different waits that the policy spends in the broker, ascending. Each needs a queue, unless it is 0.
func (p Policy) BrokerWaits() []time.Duration { return newSchedule(p).waits }

func newSchedule(policy Policy) schedule {
	s := schedule{betweenRounds: slices.Clone(policy.DelayedRetry)}
	if policy.Stateful {
		growth := policy.Waits
		growth.Jitter = 0 // Each wait is a queue.
		for attempt := 1; attempt < policy.MaxAttempts; attempt++ {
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

// covering returns the shortest wait that lasts at least d, or else the longest, or else 0.
func (s schedule) covering(d time.Duration) time.Duration {
	if len(s.waits) == 0 {
		return 0
	}
	i, _ := slices.BinarySearch(s.waits, d)
	return s.waits[min(i, len(s.waits)-1)]
}
