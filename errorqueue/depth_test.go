package errorqueue_test

import (
	"errors"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
)

func TestDepthCountsAnyQueueAlsoDuringAnOperation(t *testing.T) {
	t.Parallel()
	onBothQueueTypes(t, func(t *testing.T, s *scene) {
		depthOf := func(name string) errorqueue.Depth {
			depth, err := s.queue.Depth(t.Context(), name)
			require.NoError(t, err)
			return depth
		}
		assert.Zero(t, depthOf(""))
		s.parkNumbered(3)
		assert.Equal(t, errorqueue.Depth{Ready: 3}, depthOf(""))

		for _, err := range s.queue.Messages(t.Context(), all) {
			require.NoError(t, err)
			assert.True(t, depthOf("").Partial)
			assert.Zero(t, depthOf(s.work))
		}

		_, err := s.queue.Depth(t.Context(), s.Name("missing"))
		assert.ErrorIs(t, err, errorqueue.ErrNoQueue)
	})
}

func TestAWaitQueueWithStrandedMessagesIsNotReportedAsEmpty(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	waiting := s.Name("work.wait.1ms")
	s.DeclareQueue(waiting, amqp.Table{
		"x-queue-type": "quorum", "x-message-ttl": 1, "x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once",
		"x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.work,
	})
	var warnings []error
	queue := s.openWith(errorqueue.Config{URL: s.URL, Queue: waiting, Warn: func(err error) { warnings = append(warnings, err) }})
	s.DeleteQueue(s.work)
	s.Publish("", waiting, parked(s.work, "boom", "stranded"))
	s.AwaitDepth(waiting, 0)

	_, err := queue.Stats(t.Context(), all)
	require.ErrorIs(t, err, errorqueue.ErrDepthUnknown)

	s.DeclareQueue(s.work, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	stats, err := queue.Stats(t.Context(), all)
	require.NoError(t, err)
	assert.True(t, stats.Partial)
	assert.ErrorIs(t, errors.Join(warnings...), errorqueue.ErrDepthUnknown)
}
