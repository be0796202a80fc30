package errorqueue_test

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
)

func TestASelectionPicksWhatMeetsAllItsConditions(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.park(
		parked("orders", "order 1: Connection refused", "a"),
		parked("billing", "invoice 2: connection refused", "b"),
		parkedAs(amqp.Delivery{Body: []byte("c"), Headers: amqp.Table{"_watermill_message_uuid": "uuid-c"}},
			header.Failure{Queue: "orders", Error: "order 3: timeout", LastAt: failedAt.Add(time.Hour)}),
		amqp.Publishing{Body: []byte("d"), MessageId: "id-d"},
	)
	between := failedAt.Add(time.Minute)

	for want, selection := range map[string]errorqueue.Selection{
		"[a b c d]": {},
		"[a b]":     {Match: "CONNECTION refused"},
		"[a]":       {Match: "order *: connection"},
		"[a c]":     {Origin: "orders"},
		"[b]":       {Origin: "billing", FailedBefore: between, All: true},
		"[c]":       {FailedAfter: between},
		"[a b c]":   {FailedBefore: time.Now()},
		"[b c d]":   {IDs: []string{s.list(all)[1].ID, "uuid-c", "id-d"}},
		"[c d]":     {IDs: []string{"uuid-c", "id-d", "beyond the limit"}, Limit: 2},
		"[]":        {Match: "refused*order"},
	} {
		assert.Equal(t, want, fmt.Sprint(s.bodies(selection)))
	}
}

func TestIDsTellApartMessagesThatDifferOnlyInAHeader(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.park(amqp.Publishing{Headers: amqp.Table{"n": int32(1)}}, amqp.Publishing{Headers: amqp.Table{"n": int32(2)}}, amqp.Publishing{})

	messages := s.list(all)

	for _, msg := range messages {
		assert.Regexp(t, "^[0-9a-f]{12}$", msg.ID)
		assert.Len(t, s.list(errorqueue.Selection{IDs: []string{msg.ID}}), 1)
	}
}

func TestAnUnknownIDIsReportedAfterTheOthersAreDone(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.parkNumbered(2)
	known := s.list(all)[0].ID

	report, err := s.queue.Drop(t.Context(), errorqueue.Selection{IDs: []string{"mistyped", known}}, errorqueue.DropOptions{})

	require.ErrorIs(t, err, errorqueue.ErrNoMessage)
	assert.EqualError(t, err, "no such message: mistyped")
	assert.Equal(t, []string{known}, report.IDs)
}

func TestNothingIsRemovedWithoutASoundSelection(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.parkNumbered(1)

	for want, selection := range map[string]errorqueue.Selection{
		"no messages are selected": {IDs: []string{}},
		"must not be negative":     {Limit: -1},
		"an ID is empty":           {IDs: []string{""}},
	} {
		_, err := s.queue.Drop(t.Context(), selection, errorqueue.DropOptions{})
		assert.ErrorContains(t, err, want)
		_, err = s.queue.Replay(t.Context(), selection, errorqueue.ReplayOptions{})
		assert.ErrorContains(t, err, want)
	}
	assert.Equal(t, 1, s.Depth(s.errors))
}
