package errorqueue_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/testbroker"
)

func TestLookingTwentyFiveTimesChangesNothing(t *testing.T) {
	t.Parallel()
	onBothQueueTypes(t, func(t *testing.T, s *scene) {
		bodies := s.parkNumbered(30)
		first := s.list(all)

		for range 25 {
			again := s.list(all)
			require.Len(t, again, len(first))
			for i, msg := range again {
				require.Equal(t, first[i].ID, msg.ID)
			}
		}
		assert.Equal(t, bodies, s.takeBodies(s.errors, 30))
	})
}

func TestAQueueOfManyBatchesKeepsItsOrder(t *testing.T) {
	t.Parallel()
	s := newScene(t, quorum)
	// Enough for a second channel.
	bodies := s.parkNumbered(6000)

	_, err := s.queue.Stats(t.Context(), errorqueue.Selection{Limit: 1})
	require.NoError(t, err)

	assert.Equal(t, bodies, s.bodies(all))
}

func TestLeavingTheLoopEarlyKeepsTheOrder(t *testing.T) {
	t.Parallel()
	s := newScene(t, quorum)
	bodies := s.parkNumbered(200)

	for range s.queue.Messages(t.Context(), all) {
		break
	}

	assert.Equal(t, bodies, s.bodies(all))
}

func TestACancelledLookHandsEverythingBack(t *testing.T) {
	t.Parallel()
	onBothQueueTypes(t, func(t *testing.T, s *scene) {
		s.parkNumbered(200)
		ctx, cancel := context.WithCancel(t.Context())
		s.onProgress = func(int) { cancel() }

		_, err := s.queue.Stats(ctx, all)

		require.ErrorIs(t, err, context.Canceled)
		s.AwaitDepth(s.errors, 200)
	})
}

func (s *scene) purge() {
	s.Do(func(channel *amqp.Channel) error {
		_, err := channel.QueuePurge(s.errors, false)
		return err
	})
}

func TestALookEndsWhenMessagesVanishUnderIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.parkNumbered(200)
	s.onProgress = func(done int) {
		if done == 1 {
			s.purge()
		}
	}

	seen := len(s.list(all))

	assert.Less(t, seen, 200)
	assert.Equal(t, seen, s.Depth(s.errors))
	assert.ErrorContains(t, errors.Join(s.warnings...), fmt.Sprint(200-seen, " of the messages"))
}

func TestAnExportFailsWhenMessagesVanishUnderIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.parkNumbered(200)
	s.onProgress = func(done int) {
		if done == 1 {
			s.purge()
		}
	}

	_, err := s.queue.Export(t.Context(), io.Discard, all)

	assert.ErrorContains(t, err, "taken by somebody else")
}

func TestLargeMessagesBehindSmallOnesAreReadWhole(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	// The small ones fill the first two batches, so the third has room for all the large.
	bodies := s.parkNumbered(8 + 64)
	for letter := 'a'; letter <= 'l'; letter++ {
		bodies = append(bodies, strings.Repeat(string(letter), 2<<20))
		s.park(parked(s.work, "large", bodies[len(bodies)-1]))
	}

	assert.True(t, slices.Equal(bodies, s.bodies(all)))
}

func TestAQueueDeletedUnderALookIsAnError(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.parkNumbered(200)
	s.onProgress = func(done int) {
		if done == 1 {
			s.DeleteQueue(s.errors)
		}
	}

	_, err := s.queue.Stats(t.Context(), all)

	assert.ErrorContains(t, err, s.errors)
}

func TestASecondOperatorFindsTheQueueBusyAtEveryMoment(t *testing.T) {
	t.Parallel()
	onBothQueueTypes(t, func(t *testing.T, s *scene) {
		s.parkNumbered(20)
		second := s.open(s.URL)

		for _, err := range s.queue.Messages(t.Context(), all) {
			require.NoError(t, err)
			_, err := second.Stats(t.Context(), all)
			require.ErrorIs(t, err, errorqueue.ErrBusy)
		}

		stats, err := second.Stats(t.Context(), all)
		require.NoError(t, err)
		assert.Equal(t, 20, stats.Depth)
	})
}

func TestAListedMessageCannotBeAcknowledged(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.parkNumbered(1)

	for msg := range s.queue.Messages(t.Context(), all) {
		assert.Error(t, msg.Delivery.Ack(false))
	}

	assert.Equal(t, 1, s.Depth(s.errors))
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	client := testbroker.Shared(t)
	wrongPassword, err := url.Parse(client.URL)
	require.NoError(t, err)
	wrongPassword.User = url.UserPassword(client.Name("nobody"), "s3cret")

	for want, config := range map[string]errorqueue.Config{
		`no such queue: "` + client.Name("missing"): {URL: client.URL, Queue: client.Name("missing")},
		"username or password not allowed":          {URL: wrongPassword.String()},
		"must not be negative":                      {URL: client.URL, Timeout: -time.Second},
	} {
		_, err := errorqueue.Open(t.Context(), config)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestAReplayNoticesThatTheBrokerCancelledItsConsumer(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.parkNumbered(5)
	s.onProgress = func(done int) {
		// This cancels the consumer and leaves its channel open, as the consumer timeout of RabbitMQ 4.3 does.
		if done == 1 {
			s.DeleteQueue(s.errors)
			s.DeclareQueue(s.errors, classic)
		}
	}

	_, err := s.queue.Replay(t.Context(), all, errorqueue.ReplayOptions{})

	assert.ErrorContains(t, err, "the broker cancelled the consumer")
}
