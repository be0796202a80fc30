package errorqueue_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
)

func TestDropRemovesTheSelectedAndLeavesTheRestInOrder(t *testing.T) {
	t.Parallel()
	onBothQueueTypes(t, func(t *testing.T, s *scene) {
		s.parkNumbered(6)

		report, err := s.queue.Drop(t.Context(), errorqueue.Selection{Match: "odd", Limit: 2}, errorqueue.DropOptions{})

		require.NoError(t, err)
		assert.Len(t, report.IDs, 2)
		assert.Equal(t, []string{"0", "2", "4", "5"}, s.bodies(all))
	})
}

func TestNoneOfABurstOfRemovalsComesBack(t *testing.T) {
	t.Parallel()
	s := newScene(t, quorum)
	s.parkNumbered(1000)

	report, err := s.queue.Drop(t.Context(), all, errorqueue.DropOptions{})
	require.NoError(t, err)
	require.Len(t, report.IDs, 1000)

	// A message whose ack was lost would be back ahead of this one.
	s.park(parked(s.work, "later", "later"))
	assert.Equal(t, []string{"later"}, s.bodies(all))
}

func TestADryRunOfDropRemovesNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	bodies := s.parkNumbered(3)

	report, err := s.queue.Drop(t.Context(), all, errorqueue.DropOptions{DryRun: true})

	require.NoError(t, err)
	assert.Len(t, report.IDs, 3)
	assert.Equal(t, bodies, s.bodies(all))
}
