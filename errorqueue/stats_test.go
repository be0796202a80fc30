package errorqueue_test

import (
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
)

func TestErrorsThatDifferInAnIDOrANumberAreOneGroup(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("long ", 204) + "x"
	want := map[string][]string{
		"order *: dial tcp 10.0.0.7:5432: refused": {"order 7: dial tcp 10.0.0.7:5432: refused", "order 1234: dial tcp 10.0.0.7:5432: refused"},
		"no user *":             {"no user 0b1f6c1e-face-4e0a-beef-3c2d1a9f7e55", "no user 01ARZ3NDEKTSV4RRFFQ69G5FAV", "no user KwSysDpxcBUaFNhGkndCfq"},
		"gave up after *":       {"gave up after 1.5s", "gave up after 200ms", "gave up after 12µs"},
		"mail to *: refused":    {"mail to ada@example.com: refused", "mail to o'neil+shop@mail.example.org: refused"},
		"NullPointerException":  {"NullPointerException"},
		"IllegalStateException": {"IllegalStateException"},
		long + "*":              {long + " one ending", long + " another ending"},
	}
	s := newScene(t, classic)
	for _, reasons := range want {
		for _, reason := range reasons {
			s.park(parked("orders", reason, ""))
		}
	}

	stats, err := s.queue.Stats(t.Context(), all)

	require.NoError(t, err)
	require.Len(t, stats.Groups, len(want))
	for _, group := range stats.Groups {
		assert.Len(t, want[group.Error], group.Count, group.Error)
		assert.Len(t, s.list(errorqueue.Selection{Match: group.Error}), group.Count, "a group's text selects it")
	}
}

func TestStatsKeepOriginsApartAndSpanTheirFailures(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	earlier, later := failedAt.Add(-time.Hour), failedAt.Add(time.Hour)
	s.park(
		parked("billing", "timeout", ""),
		parked("orders", "timeout", ""),
		parkedAs(amqp.Delivery{}, header.Failure{Queue: "orders", Error: "timeout", FirstAt: earlier, LastAt: later}),
		parkedAs(amqp.Delivery{}, header.Failure{Queue: "orders", Error: "timeout"}),
		parked("orders", "unselected", ""),
	)

	stats, err := s.queue.Stats(t.Context(), errorqueue.Selection{Match: "timeout"})

	require.NoError(t, err)
	assert.Equal(t, errorqueue.Stats{Depth: 5, Groups: []errorqueue.Group{
		{Origin: "orders", Error: "timeout", Count: 3, FirstFailedAt: earlier, LastFailedAt: later},
		{Origin: "billing", Error: "timeout", Count: 1, FirstFailedAt: failedAt, LastFailedAt: failedAt},
	}}, stats)
}
