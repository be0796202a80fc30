package errorqueue_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
)

func onQueuesWithPriorities(t *testing.T, test func(*testing.T, *scene)) {
	for name, arguments := range map[string]amqp.Table{"classic": {"x-queue-type": "classic", "x-max-priority": 9}, "quorum": quorum} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newScene(t, arguments))
		})
	}
}

// parkWithPriorities parks n messages whose bodies start with label, and returns those bodies.
func (s *scene) parkWithPriorities(label string, n int, priority func() uint8) (bodies []string) {
	messages := make([]amqp.Publishing, n)
	for i := range messages {
		bodies = append(bodies, fmt.Sprint(label, i))
		messages[i] = parked(s.work, "boom", bodies[i])
		messages[i].Priority = priority()
	}
	s.park(messages...)
	return bodies
}

func always(priority uint8) func() uint8 { return func() uint8 { return priority } }

//ci:every-broker
func TestAPassLeavesAloneWhatOvertakesIt(t *testing.T) {
	t.Parallel()
	operations := map[string]func(*scene) int{
		"list":   func(s *scene) int { return len(s.list(errorqueue.Selection{Body: "old"})) },
		"replay": func(s *scene) int { return len(s.replay(all, errorqueue.ReplayOptions{}).IDs) },
		"drop": func(s *scene) int {
			report, err := s.queue.Drop(s.t.Context(), all, errorqueue.DropOptions{})
			require.NoError(s.t, err)
			return len(report.IDs)
		},
	}
	for name, operation := range operations {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onQueuesWithPriorities(t, func(t *testing.T, s *scene) {
				s.parkWithPriorities("old", 300, always(0))
				var urgent []string
				s.onProgress = func(done int) {
					if done == 1 && urgent == nil {
						urgent = s.parkWithPriorities("new", 50, always(9))
					}
				}

				assert.Equal(t, 300, operation(s))

				if name != "list" {
					assert.ElementsMatch(t, urgent, s.bodies(all))
				}
			})
		})
	}
}

//ci:every-broker
func TestDropNeverTakesANewMessageAndReportsEachOldOneThatItLeaves(t *testing.T) {
	t.Parallel()
	onQueuesWithPriorities(t, func(t *testing.T, s *scene) {
		for seed := range uint64(6) {
			random := rand.New(rand.NewPCG(seed, 0))
			mix := func() func() uint8 {
				priorities := []uint8{0, 3, 5, 9}[random.IntN(2):][:1+random.IntN(3)]
				return func() uint8 { return priorities[random.IntN(len(priorities))] }
			}
			s.onProgress = nil
			s.purge()
			s.parkWithPriorities("old", 150, mix())
			if seed%2 == 1 {
				s.list(all)
			}
			s.parkWithPriorities("old and never read", 50, mix())
			var arrived []string
			moments := []int{1 + random.IntN(8), 9 + random.IntN(60)}
			s.onProgress = func(done int) {
				if slices.Contains(moments, done) {
					arrived = append(arrived, s.parkWithPriorities(fmt.Sprint("new at ", done, ": "), 1+random.IntN(30), mix())...)
				}
			}

			report, err := s.queue.Drop(t.Context(), all, errorqueue.DropOptions{})

			require.NoError(t, err)
			s.onProgress = nil
			left, kept := map[string]string{}, []string{}
			for _, msg := range s.list(all) {
				left[string(msg.Delivery.Body)] = msg.ID
			}
			for _, group := range report.Kept {
				kept = append(kept, group.IDs...)
			}
			require.Subset(t, slices.Collect(maps.Keys(left)), arrived, "seed %d", seed)
			for body, id := range left {
				require.True(t, strings.HasPrefix(body, "new") || slices.Contains(kept, id), "seed %d left %q", seed, body)
			}
		}
	})
}
