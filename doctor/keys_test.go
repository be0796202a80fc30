package doctor_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/topology"
)

// newKeyedScene has what a service with hold-keys and one partition leaves.
func newKeyedScene(t *testing.T) (*scene, *topology.Plan) {
	t.Parallel()
	s := newScene(t)
	s.settings.DelayedRetry, s.settings.OrderBy, s.settings.HoldKeys, s.settings.Partitions = nil, "account", 10, 1
	s.declare("orders")
	plan := topology.NewPlan(topology.Config{}, topology.Work{Queue: "orders"})
	s.DeclareQueue("orders.part.0-of-1", plan.Partition(0, 1).Arguments)
	return s, plan
}

func TestPoliciesThatHarmPartitionsAndKeysYetToBeHeldAreFound(t *testing.T) {
	s, _ := newKeyedScene(t)
	s.expect()
	s.SetPolicy("tidy", `^orders\.(held|part)`, 0, keys{"message-ttl": hour})
	s.fix(s.expect(each("danger messages-expire", "orders.held.*", "orders.part.0-of-1")...))
	s.expect()

	s.SetPolicy("streams", `keys$`, 0, keys{"max-age": "1D"})
	s.expect("danger messages-expire orders.keys")
}

//ci:every-broker
func TestThePolicyOfAKeyYetToBeHeldIsNotGuessed(t *testing.T) {
	t.Parallel()
	for name, other := range map[string]struct {
		priority   int
		definition keys
	}{
		"above, and for classic queues only": {1, keys{"queue-mode": "lazy"}},
		"tied, and first by name":            {0, keys{"max-in-memory-length": 100}},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := newKeyedScene(t)
			s.SetPolicy("tidy", `^orders\.held`, 0, keys{"message-ttl": hour})
			s.SetPolicy("harmless", `^orders\.held`, other.priority, other.definition)
			s.fix(s.expect("danger messages-expire orders.held.*"))
			s.expect()
		})
	}
}

func TestMessagesLeftInAPartitionOrBehindAKeyAreFound(t *testing.T) {
	s, plan := newKeyedScene(t)
	held := plan.Held(keyhash.Digest("ann"))
	s.DeclareQueue(held.Queue, held.Arguments)
	s.send(held.Queue, 2, "follower")
	s.send("orders.part.0-of-1", 1, "left")
	s.expect("danger no-consumer orders.part.0-of-1")

	s.settings.HoldKeys = 0
	testbroker.Eventually(t, "the broker counts them", func() bool {
		return slices.Contains(summarise(s.check()), "danger stranded "+held.Queue)
	})
	s.settings.OrderBy = ""
	assert.Contains(t, summarise(s.check()), "warning stranded "+held.Queue)
}
