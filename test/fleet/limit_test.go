package fleet

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/preset"
)

const limit = 40

// awaitShares waits until the limit is divided among this many replicas.
func (s *service) awaitShares(busy int) {
	s.t.Helper()
	s.await("the busy replicas have equal shares", func(status fleet.Status) bool {
		var sharing int
		for _, r := range status.Replicas {
			if share := s.workOf(r).RateLimit * float64(busy) / limit; share > 0.9 && share < 1.1 {
				sharing++
			}
		}
		return sharing == busy
	})
}

// assertWithinLimit checks every run of three seconds' calls. A busy machine can only lower the rate, so the benchmark shows the other bound.
func (s *service) assertWithinLimit() {
	s.t.Helper()
	const run = 3 * limit
	s.awaitCalls(s.work, run+1)
	calls := s.callsOf(s.work)
	for i := range calls[run:] {
		require.Less(s.t, run/calls[i+run].Sub(calls[i]).Seconds(), 1.1*limit, "from call %d", i)
	}
}

func TestReplicasShareALimitAsTheyComeAndGoAndAnIdleOneTakesNone(t *testing.T) {
	onBothSubscribers(t, func(_ *testing.T, s *service) {
		s.settings.RateLimit, s.settings.RateLimitScope = limit, preset.ScopeFleet
		first := s.startReplicas(2)[0]
		s.send(s.work, 60*limit)
		s.awaitShares(2)

		third := s.startReplicas(1)[0]
		s.awaitShares(3)
		first.stop()
		s.awaitShares(2)
		third.Pause("book")
		s.awaitShares(1)

		s.assertWithinLimit()
	})
}

func TestAnOrderedLimitIsForAllReplicasTogetherUntilItIsEnded(t *testing.T) {
	onBothSubscribers(t, func(t *testing.T, s *service) {
		s.startReplicas(2)
		_, err := s.operator.Limit(t.Context(), s.work, limit, byAna)
		require.NoError(t, err)
		s.send(s.work, 60*limit)
		s.startReplicas(1)
		s.awaitShares(3)
		s.assertWithinLimit()

		result, err := s.operator.Limit(t.Context(), s.work, 0, byAna)
		require.NoError(t, err)
		require.Len(t, result.Obeyed, 3)
		for _, r := range result.Obeyed {
			assert.Zero(t, s.workOf(r).RateLimit)
		}
	})
}
