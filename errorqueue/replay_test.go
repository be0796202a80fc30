package errorqueue_test

import (
	"context"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/wire"
)

func TestAReplayedMessageIsTheOriginalWithAFreshBudget(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	bystander := s.Name("bystander")
	s.DeclareQueue(bystander, classic)
	s.park(parkedAs(amqp.Delivery{
		Exchange: "events", RoutingKey: "order.placed", Body: []byte("body"),
		CorrelationId: "c-1", Expiration: "1", UserId: "another",
		Headers: amqp.Table{
			"traceparent": "00-ab-cd-01", "n": int16(7), "CC": []any{bystander}, header.MovedFrom: "dlx_queue",
			// A copy has these in a wait queue, or if the broker has dead-lettered it from its work queue.
			header.RoundAttempts: int64(2), header.ProbedAt: "2026-03-01T12:00:00Z",
		},
	}, header.Failure{Queue: s.work, Topic: "t", Handler: "h", Error: "e", Stack: "s", Attempts: 3, FirstAt: failedAt, LastAt: failedAt}))

	s.replay(all, errorqueue.ReplayOptions{})

	got := s.Take(s.work, 1)[0]
	assert.True(t, wire.IsReturning(got.Headers))
	assert.IsType(t, "", got.Headers[header.HistoryName])
	delete(got.Headers, header.HistoryName)
	assert.Equal(t, amqp.Table{
		"traceparent": "00-ab-cd-01", "n": int16(7),
		"x-original-exchange": "events", "x-original-rk": "order.placed", "x-original-routingKey": "order.placed",
		"spillway-format": "1", "spillway-cc": []any{bystander}, "spillway-expiration": "1", "spillway-user-id": "another",
	}, got.Headers)
	assert.Equal(t, []string{"body", "c-1", "", ""}, []string{string(got.Body), got.CorrelationId, got.Expiration, got.UserId})
	assert.Zero(t, s.Depth(bystander))
	assert.Zero(t, s.Depth(s.errors))
}

func TestReplayKeepsTheOrder(t *testing.T) {
	t.Parallel()
	onBothQueueTypes(t, func(t *testing.T, s *scene) {
		bodies := s.parkNumbered(300)

		report := s.replay(all, errorqueue.ReplayOptions{})

		assert.Len(t, report.IDs, 300)
		assert.Equal(t, bodies, s.takeBodies(s.work, 300))
		assert.Empty(t, s.list(all))
	})
}

func TestADeadLetteredMessageGoesBackToTheQueueThatRejectedIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.deadLetter(amqp.Publishing{})

	s.replay(all, errorqueue.ReplayOptions{})

	got := s.Take(s.work, 1)[0]
	assert.Equal(t, "order.placed", got.Headers[header.OriginalRoutingKey])
	assert.NotContains(t, got.Headers, header.Death)
}

func TestAMessageWithNoRecordedOriginNeedsADestination(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.park(amqp.Publishing{Headers: amqp.Table{
		"reason_poisoned": "boom", "topic_poisoned": s.work, "handler_poisoned": "h", "subscriber_poisoned": "s",
	}})

	report := s.replay(all, errorqueue.ReplayOptions{})
	require.Len(t, report.Kept, 1)
	require.ErrorIs(t, report.Kept[0].Reason, errorqueue.ErrNoOrigin)

	s.replay(all, errorqueue.ReplayOptions{To: s.work})
	got := s.Take(s.work, 1)[0]
	delete(got.Headers, header.HistoryName)
	assert.Equal(t, amqp.Table{
		"x-original-exchange": "", "x-original-rk": s.work, "x-original-routingKey": s.work, "spillway-format": "1",
	}, got.Headers)
}

func TestReplayEndsAfterOnePassThoughEveryMessageFailsAgain(t *testing.T) {
	t.Parallel()
	onBothQueueTypes(t, func(t *testing.T, s *scene) {
		s.DeleteQueue(s.work)
		// This queue fails each message the moment that it arrives.
		s.DeclareQueue(s.work, amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.errors})
		bodies := s.parkNumbered(600)

		report := s.replay(all, errorqueue.ReplayOptions{})

		assert.Len(t, report.IDs, 600)
		s.AwaitDepth(s.errors, 600)
		assert.ElementsMatch(t, bodies, s.bodies(errorqueue.Selection{Match: "expired"}))
	})
}

func TestWhatCannotGoStaysAndIsReported(t *testing.T) {
	t.Parallel()
	s := newScene(t, quorum)
	full := s.Name("full")
	s.DeclareQueue(full, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	nearlyAFrame := amqp.Publishing{
		Headers: amqp.Table{header.Queue: s.work, "large": strings.Repeat("x", 129_000)}, Body: []byte("too large"),
	}
	s.park(
		parked(s.Name("gone"), "", "no such queue"),
		parked(full, "", "is the queue full"),
		parked(s.work, "", "goes"),
		parked(s.errors, "", "the queue that is being read"),
		parked(strings.Repeat("q", 300), "", "cannot be a queue's name"),
		nearlyAFrame,
	)

	report := s.replay(all, errorqueue.ReplayOptions{})

	assert.Equal(t, []string{"goes"}, s.takeBodies(s.work, 1))
	require.Len(t, report.Kept, 5)
	for _, kept := range report.Kept {
		assert.ErrorContains(t, kept.Reason, s.bodies(errorqueue.Selection{IDs: kept.IDs})[0])
	}
}

func TestAnOriginDeletedInMidReplayLosesNothingMore(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.parkNumbered(10)
	s.onProgress = func(done int) {
		if done == 5 {
			s.AwaitDepth(s.work, 4)
			s.DeleteQueue(s.work)
		}
	}

	report := s.replay(all, errorqueue.ReplayOptions{})

	require.Len(t, report.Kept, 1)
	assert.Len(t, report.Kept[0].IDs, 6)
	assert.Equal(t, []string{"4", "5", "6", "7", "8", "9"}, s.takeBodies(s.errors, 6))
}

func TestACancelledReplayNeitherLosesNorDuplicates(t *testing.T) {
	t.Parallel()
	onBothQueueTypes(t, func(t *testing.T, s *scene) {
		bodies := s.parkNumbered(400)
		ctx, cancel := context.WithCancel(t.Context())
		s.onProgress = func(done int) {
			if done == 200 {
				cancel()
			}
		}

		report, err := s.queue.Replay(ctx, all, errorqueue.ReplayOptions{})

		require.ErrorIs(t, err, context.Canceled)
		require.Len(t, report.IDs, 199)
		assert.ElementsMatch(t, bodies, append(s.takeBodies(s.work, 199), s.takeBodies(s.errors, 201)...))
	})
}

func TestAReplayThatLosesItsConnectionLosesNoMessage(t *testing.T) {
	t.Parallel()
	s := newScene(t, quorum)
	s.parkNumbered(100)
	proxy := testbroker.NewProxy(t, s.URL)
	s.onProgress = func(done int) {
		if done == 50 {
			proxy.Down()
		}
	}

	report, err := s.open(proxy.URL).Replay(t.Context(), all, errorqueue.ReplayOptions{})

	require.Error(t, err)
	assert.GreaterOrEqual(t, s.Depth(s.work), len(report.IDs))
	s.AwaitDepth(s.errors, 100)
}

func TestReplayCanGoThroughANamedExchange(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.parkNumbered(1)
	options := errorqueue.ReplayOptions{Exchange: s.Name("retry")}

	_, err := s.queue.Replay(t.Context(), all, options)
	require.ErrorContains(t, err, "no exchange")

	s.Bind(options.Exchange, "direct", s.work, s.work)
	s.replay(all, options)
	assert.Equal(t, options.Exchange, s.Take(s.work, 1)[0].Exchange)
}

func TestADryRunOfReplayForeseesAMissingQueueAndMovesNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.park(parked(s.work, "", "a"), parked(s.Name("gone"), "", "b"))

	report := s.replay(all, errorqueue.ReplayOptions{DryRun: true})

	assert.Len(t, report.IDs, 1)
	require.Len(t, report.Kept, 1)
	assert.ErrorIs(t, report.Kept[0].Reason, errorqueue.ErrNoQueue)
	assert.Equal(t, []int{2, 0}, []int{s.Depth(s.errors), s.Depth(s.work)})
}

func TestReplayGoesNoFasterThanItsRate(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.parkNumbered(5)
	start := time.Now()

	s.replay(all, errorqueue.ReplayOptions{Rate: 10})

	assert.GreaterOrEqual(t, time.Since(start), 400*time.Millisecond)
	assert.Equal(t, 5, s.Depth(s.work))
}

func TestAReplayThatLosesTheBrokerSaysThatItsRemovalsMayNotHold(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.parkNumbered(5)
	assert.False(t, s.replay(errorqueue.Selection{Limit: 1}, errorqueue.ReplayOptions{}).MayReturn)
	proxy := testbroker.NewProxy(t, s.URL)
	ctx := errorqueue.WithProgress(t.Context(), func(p errorqueue.Progress) {
		if p.Removed > 0 {
			proxy.Down()
		}
	})

	report, err := s.open(proxy.URL).Replay(ctx, all, errorqueue.ReplayOptions{Rate: 10})

	require.Error(t, err)
	assert.NotEmpty(t, report.IDs)
	assert.True(t, report.MayReturn)
}
