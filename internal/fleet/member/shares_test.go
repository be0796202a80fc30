package member

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const (
	budget    = "queue orders"
	testLimit = 200.0
	backlog   = math.MaxFloat64
	step      = 5 * time.Millisecond
)

// simulated is a replica whose calls are a fluid. It gets demand messages a second.
type simulated struct {
	shares
	demand, share, calls float64
	nextLook             time.Time
	// isMuted loses its claims, as a memory alarm does.
	isMuted bool
	claims  int
}

type simulation struct {
	now      time.Time
	random   *rand.Rand
	replicas []*simulated
	joined   int
}

func newSimulation() *simulation {
	return &simulation{now: time.Unix(1e9, 0), random: rand.New(rand.NewPCG(20, 20))}
}

func (s *simulation) join(demand float64) *simulated {
	s.joined++
	r := &simulated{shares: newShares(fmt.Sprint("replica-", s.joined)), demand: demand}
	r.nextLook = s.now.Add(time.Duration(s.random.Int64N(int64(shareTick))))
	r.setListening(true, s.now)
	s.replicas = append(s.replicas, r)
	return r
}

func (s *simulation) broadcast(c *claim) {
	for _, r := range s.replicas {
		r.hear(*c, s.now)
	}
}

// run returns the calls a second of all replicas together, as a fraction of the limit.
func (s *simulation) run(d time.Duration) float64 {
	var total float64
	for end := s.now.Add(d); s.now.Before(end); s.now = s.now.Add(step) {
		for _, r := range s.replicas {
			if !r.nextLook.After(s.now) {
				r.nextLook = r.nextLook.Add(shareTick)
				c := r.update(map[string]use{budget: {limit: testLimit, calls: uint64(r.calls), waiting: r.demand > r.share*testLimit}}, s.now)
				if c != nil && !r.isMuted {
					r.claims++
					s.broadcast(c)
				}
				r.share = r.of(budget, s.now)
			}
			calls := min(r.demand, r.share*testLimit) * step.Seconds()
			r.calls, total = r.calls+calls, total+calls
		}
	}
	return total / d.Seconds() / testLimit
}

func TestSharesKeepWithinATenthOfTheLimitAsReplicasComeAndGo(t *testing.T) {
	for _, size := range []int{3, 20, 100} {
		s := newSimulation()
		for range size {
			s.join(backlog)
		}
		assert.LessOrEqual(t, s.run(2*time.Second), 1.0, "%d start together", size)
		const window = 5 * time.Second
		assert.InDelta(t, 1, s.run(window), 0.01, "%d are busy", size)

		for range size {
			s.join(backlog)
		}
		for range 5 {
			assert.InDelta(t, 1, s.run(time.Second), 0.1, "%d more join", size)
		}

		for _, r := range s.replicas[size:] {
			s.broadcast(r.withdraw())
		}
		s.replicas = s.replicas[:size]
		assert.InDelta(t, 1, s.run(time.Second), 0.1, "%d leave", size)

		s.replicas = s.replicas[1:]
		assert.InDelta(t, 1, s.run(window), 0.1, "one of %d is killed", size)
	}
}

func TestASharedLimitHoldsForCallsThatOutlastTheWindowOfUse(t *testing.T) {
	const limit, callTime, runTime = 0.5, 10 * time.Second, 10 * time.Minute
	s := newSimulation()
	began, calls := map[*simulated]time.Time{}, 0
	for range 10 {
		began[s.join(backlog)] = s.now.Add(-time.Duration(s.random.Int64N(int64(callTime))))
	}
	for end := s.now.Add(runTime); s.now.Before(end); s.now = s.now.Add(shareTick) {
		for _, r := range s.replicas {
			since := s.now.Sub(began[r])
			if since >= callTime && since.Seconds()*r.share*limit >= 1 {
				began[r], since = s.now, 0
				r.calls++
				calls++
			}
			current := use{limit: limit, calls: uint64(r.calls), waiting: since >= callTime, calling: since < callTime}
			if c := r.update(map[string]use{budget: current}, s.now); c != nil {
				s.broadcast(c)
			}
			r.share = r.of(budget, s.now)
		}
	}
	assert.InEpsilon(t, limit, float64(calls)/runTime.Seconds(), 0.1)
}

func TestWhatAReplicaDoesNotUseGoesToTheOthers(t *testing.T) {
	s := newSimulation()
	idle, slow := s.join(0), s.join(testLimit/10)
	s.join(backlog)
	s.run(5 * time.Second)

	before := slow.calls
	assert.InDelta(t, 1, s.run(10*time.Second), 0.05)
	assert.InEpsilon(t, testLimit, slow.calls-before, 0.05, "the slow one gets what it needs")
	assert.Zero(t, idle.claims)

	idle.demand = backlog
	assert.InDelta(t, 1, s.run(2*time.Second), 0.1)
	assert.InDelta(t, 0.45, idle.share, 0.02)
}

func TestReplicasThatCannotBeHeardGoOnWithEqualShares(t *testing.T) {
	s := newSimulation()
	for range 4 {
		s.join(backlog)
	}
	s.run(2 * time.Second)
	for _, r := range s.replicas {
		r.isMuted = true
	}
	s.run(3 * time.Second)

	assert.InDelta(t, 1, s.run(2*claimantLife), 0.01)
}
