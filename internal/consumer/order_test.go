package consumer

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/flow"
)

func TestKeysLetExactlyTheOldestMessageOfEachRun(t *testing.T) {
	type waiting struct {
		key     string
		isFirst <-chan struct{}
		leave   func()
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var scheduler keys
		var present []waiting
		leaveOne := func() {
			// Any may leave: a shutdown or a lost connection also ends those that are not first.
			i := random.IntN(len(present))
			present[i].leave()
			present = slices.Delete(present, i, i+1)
		}

		for range 200 {
			if len(present) > 0 && random.IntN(100) < 45 {
				leaveOne()
			} else {
				key := []string{"", "a", "a", "a", "b", "c"}[random.IntN(6)]
				isFirst, leave := scheduler.join(key)
				present = append(present, waiting{key, isFirst, leave})
			}
			taken := map[string]bool{}
			for _, m := range present {
				if flow.Closed(m.isFirst) != (m.key == "" || !taken[m.key]) {
					require.FailNow(t, "a message runs out of turn, or waits for nobody", "seed %d, key %q", seed, m.key)
				}
				taken[m.key] = true
			}
		}
		for len(present) > 0 {
			leaveOne()
		}
		require.Empty(t, scheduler.lines, "seed %d", seed)
	}
}
