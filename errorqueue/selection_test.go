package errorqueue_test

import (
	"fmt"
	"slices"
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

func TestASelectionPicksByHeaderBodyHandlerAndKind(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.park(
		parkedAs(amqp.Delivery{Body: []byte("Kraków"), Headers: amqp.Table{"tenant": "acme", "n": int16(7)}}, header.Failure{Handler: "ship"}),
		parkedAs(amqp.Delivery{Body: []byte("Oslo"), Headers: amqp.Table{"tenant": "acme-eu"}}, header.Failure{Handler: "bill"}),
		amqp.Publishing{Body: []byte("Lima"), Headers: amqp.Table{"reason_poisoned": "boom", "handler_poisoned": "ship"}},
	)
	messages := s.list(all)

	for _, c := range []struct {
		selection errorqueue.Selection
		want      []string
	}{
		{errorqueue.Selection{Headers: map[string]string{"tenant": "acme"}}, []string{"Kraków"}},
		{errorqueue.Selection{Headers: map[string]string{"tenant": "*"}}, []string{"Kraków", "Oslo"}},
		{errorqueue.Selection{Headers: map[string]string{"tenant": "acme*", "n": "7"}}, []string{"Kraków"}},
		{errorqueue.Selection{Headers: map[string]string{"tenant": "ACME"}}, nil},
		{errorqueue.Selection{Body: "KRAKÓW"}, []string{"Kraków"}},
		{errorqueue.Selection{Body: "l*a"}, []string{"Lima"}},
		{errorqueue.Selection{Handler: "ship"}, []string{"Kraków", "Lima"}},
		{errorqueue.Selection{Handler: "ship", Kind: "poisoned"}, []string{"Lima"}},
		{errorqueue.Selection{Exactly: []string{messages[1].ID}}, []string{"Oslo"}},
		{errorqueue.Selection{Exactly: []string{}}, nil},
	} {
		assert.Equal(t, c.want, s.bodies(c.selection), "%+v", c.selection)
		matches, err := c.selection.Matcher()
		require.NoError(t, err)
		for _, msg := range messages {
			assert.Equal(t, slices.Contains(c.want, string(msg.Delivery.Body)), matches(msg), "%+v", c.selection)
		}
	}
}

func TestExactlyTakesAsManyTwinsAsItListsAndReportsTheMissing(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	twin := parked(s.work, "boom", "twin")
	s.park(twin, twin, twin)
	id := s.list(all)[0].ID

	report, err := s.queue.Drop(t.Context(), errorqueue.Selection{Exactly: []string{id, "gone", id}}, errorqueue.DropOptions{})

	require.ErrorIs(t, err, errorqueue.ErrNoMessage)
	assert.Equal(t, [][]string{{id, id}, {"gone"}}, [][]string{report.IDs, report.Missing})
	assert.Equal(t, 1, s.Depth(s.errors))
}

func TestIDsTellApartMessagesThatDifferOnlyInTheirRoute(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	for _, key := range []string{"user.42.deleted", "user.43.deleted"} {
		s.park(amqp.Publishing{Body: []byte("{}"), Headers: amqp.Table{header.OriginalExchange: "events", header.OriginalRoutingKey: key}})
	}
	chosen := s.list(errorqueue.Selection{Search: "user.43"})
	require.Len(t, chosen, 1)
	const releasedID = "a4d9a2be3720"
	assert.Len(t, s.list(errorqueue.Selection{IDs: []string{releasedID}}), 2, "an export of release 286ce04 has this ID for both")

	_, err := s.queue.Drop(t.Context(), errorqueue.Selection{Exactly: []string{chosen[0].ID}}, errorqueue.DropOptions{})

	require.NoError(t, err)
	assert.Equal(t, "user.42.deleted", s.Take(s.errors, 1)[0].Headers[header.OriginalRoutingKey])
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
