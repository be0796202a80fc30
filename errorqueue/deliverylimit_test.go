package errorqueue_test

import (
	"errors"
	"io"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
)

func withDeliveryLimit(limit int) amqp.Table {
	return amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": limit}
}

//ci:every-broker
func TestAQueuesOwnDeliveryLimitIsAnnouncedFromTheFirstLook(t *testing.T) {
	t.Parallel()
	s := newScene(t, withDeliveryLimit(3))
	s.parkNumbered(100)

	for range 3 {
		s.list(all)
	}
	require.Len(t, s.warnings, 3)
	require.ErrorIs(t, s.warnings[0], errorqueue.ErrDeliveryLimit)
	require.ErrorContains(t, s.warnings[0], "at look 4, and this was look 1. No policy can raise")
	require.Equal(t, 100, s.Depth(s.errors))

	written, err := s.queue.Export(t.Context(), io.Discard, all)
	assert.Equal(t, 100, written)
	require.ErrorIs(t, err, errorqueue.ErrDeliveryLimit)
	assert.ErrorContains(t, err, "dropped or dead-lettered 100 of its messages")
}

//ci:every-broker
func TestALookThatIsSureToDestroyMessagesStops(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ limit, spared int }{"before it starts": {0, 300}, "after its first batches": {1, 200}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, withDeliveryLimit(c.limit))
			s.parkNumbered(300)
			for range c.limit {
				s.list(all)
			}

			_, err := s.queue.Stats(t.Context(), all)

			require.ErrorIs(t, err, errorqueue.ErrDeliveryLimit)
			assert.GreaterOrEqual(t, len(s.replay(all, errorqueue.ReplayOptions{}).IDs), c.spared)
		})
	}
}

func TestAnActionOnOneMessageStopsBeforeItDestroysTheOthers(t *testing.T) {
	t.Parallel()
	s := newScene(t, withDeliveryLimit(1))
	s.parkNumbered(300)
	first := s.list(all)[0]

	_, err := s.queue.Replay(t.Context(), errorqueue.Selection{IDs: []string{first.ID}}, errorqueue.ReplayOptions{})

	require.ErrorIs(t, err, errorqueue.ErrDeliveryLimit)
	assert.GreaterOrEqual(t, len(s.replay(all, errorqueue.ReplayOptions{}).IDs), 200)
}

//ci:every-broker
func TestTheDefaultDeliveryLimitIsAnnouncedWhereThereIsOne(t *testing.T) {
	t.Parallel()
	s := newScene(t, amqp.Table{"x-queue-type": "quorum"})
	s.parkNumbered(1)

	for range 10 {
		s.list(all)
	}

	if s.AtLeast(4, 0) {
		assert.ErrorContains(t, errors.Join(s.warnings...), "at look 21, and this was look 10")
	} else {
		assert.Empty(t, s.warnings)
	}
}
