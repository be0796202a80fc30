package fleet_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/fleet/transport"
	"github.com/spillway/spillway/internal/testbroker"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

// scene is a fleet with no replica.
type scene struct {
	*testbroker.Client
	prefix   string
	operator *fleet.Client

	mu       sync.Mutex
	warnings []string
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	s := &scene{Client: testbroker.Shared(t)}
	s.prefix = s.FleetPrefix()
	var err error
	s.operator, err = fleet.New(fleet.Config{URL: s.URL, Prefix: s.prefix, Warn: func(warning error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.warnings = append(s.warnings, warning.Error())
	}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.operator.Close() })
	return s
}

// store writes each run of entries with a wait for its confirms, so that the broker keeps the runs apart.
func (s *scene) store(stream transport.Stream, runs ...[]amqp.Publishing) {
	s.DeclareQueue(stream.Name(s.prefix), stream.Arguments())
	s.Bind(s.prefix, amqp.ExchangeDirect, string(stream), stream.Name(s.prefix))
	for _, run := range runs {
		s.Publish(s.prefix, string(stream), run...)
	}
}

func snapshot(t *testing.T, covers int64, pausedQueues ...string) []amqp.Publishing {
	s := orders.Snapshot{Covers: covers}
	for _, queue := range pausedQueues {
		s.Orders = append(s.Orders, orders.Order{Action: orders.Pause, Queue: queue, At: time.Now()})
	}
	encoded, err := transport.Encode(s)
	require.NoError(t, err)
	return []amqp.Publishing{encoded}
}

func (s *scene) orderedQueues(t *testing.T) (queues []string) {
	standing, err := s.operator.Orders(t.Context())
	require.NoError(t, err)
	for _, o := range standing {
		queues = append(queues, o.Queue)
	}
	return queues
}

// storedV1 is what version 1 of the formats has put into each stream. The file never changes.
func storedV1(t *testing.T) map[transport.Stream]amqp.Publishing {
	file, err := os.ReadFile("testdata/streams.v1.json")
	require.NoError(t, err)
	var entries map[transport.Stream]struct {
		Arguments, Body json.RawMessage
		Type            string
	}
	require.NoError(t, json.Unmarshal(file, &entries))
	stored := map[transport.Stream]amqp.Publishing{}
	for stream, e := range entries {
		arguments, err := json.Marshal(stream.Arguments())
		require.NoError(t, err)
		assert.JSONEq(t, string(e.Arguments), string(arguments))
		stored[stream] = amqp.Publishing{Type: e.Type, Body: e.Body}
	}
	return stored
}

func TestWhatVersion1HasStoredIsReadAndWrittenAlike(t *testing.T) {
	s, stored := newScene(t), storedV1(t)
	at := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	s.store(transport.Orders, []amqp.Publishing{stored[transport.Orders]})
	s.store(transport.Log, []amqp.Publishing{stored[transport.Log]})

	standing, err := s.operator.Orders(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []fleet.Order{
		{Action: "limit", Queue: "orders", Rate: 2.5, By: "ana", At: at, Until: at.AddDate(100, 0, 0)},
		{Action: "pause", Queue: "orders", By: "ana", Reason: "upgrade", At: at},
	}, standing)

	entry := fleet.Entry{At: at, By: "ana", Action: "replay", Queue: "error.queue", Selection: "all", Detail: "to orders", Reason: "fixed", Count: 3, Error: "interrupted"}
	require.NoError(t, s.operator.Record(t.Context(), entry))
	log, err := s.operator.Log(t.Context(), 10)
	require.NoError(t, err)
	assert.Equal(t, []fleet.Entry{entry, entry}, log)
	written, err := json.Marshal(entry)
	require.NoError(t, err)
	assert.JSONEq(t, string(stored[transport.Log].Body), string(written))

	for stream, into := range map[transport.Stream]transport.Message{transport.Orders: &orders.Snapshot{}, transport.Roster: &orders.Announcement{}} {
		require.NoError(t, transport.Decode(amqp.Delivery{Type: stored[stream].Type, Body: stored[stream].Body}, into))
		again, err := transport.Encode(into)
		require.NoError(t, err)
		assert.JSONEq(t, string(stored[stream].Body), string(again.Body))
	}
	assert.Empty(t, s.warnings)
}

//ci:every-broker
func TestOrdersThatWereWrittenAtTheSameTimeAllStand(t *testing.T) {
	s := newScene(t)
	// The last two writers had both read the first entry, and neither the other's.
	s.store(transport.Orders, snapshot(t, -1, "a"), snapshot(t, 0, "a", "b"), snapshot(t, 0, "a", "c"))

	assert.Equal(t, []string{"a", "b", "c"}, s.orderedQueues(t))
}

func TestOrdersAreFoundBehindMalformedAndOversizedEntries(t *testing.T) {
	s := newScene(t)
	kind := orders.Snapshot{}.Type()
	junk := make([]amqp.Publishing, 600)
	for i := range junk {
		junk[i] = amqp.Publishing{Type: kind, Body: []byte(`{"covers": 0, "orders": [{"action": "pause"`)}
	}
	s.store(transport.Orders, snapshot(t, -1, "a"), junk, []amqp.Publishing{
		{Type: "spillway.orders.v2", Body: []byte(`{}`)},
		{Type: kind, Body: []byte(`null`)},
		{Type: kind, Body: []byte(`{"orders": [{"action": "limit", "queue": "b", "rate": -1, "at": "2026-03-01T12:00:00Z"}]}`)},
		{Type: kind, Body: make([]byte, transport.MaxSize+1)},
	})

	assert.Equal(t, []string{"a"}, s.orderedQueues(t))
	require.Len(t, s.warnings, 604)
	for _, cause := range []string{"spillway.orders.v2", "it has no orders", "the rate must be", "the limit is 1048576"} {
		assert.Contains(t, strings.Join(s.warnings, "\n"), cause)
	}
}

func TestOnlyTheEndOfALongHistoryOfOrdersIsRead(t *testing.T) {
	s := newScene(t)
	s.store(transport.Orders, []amqp.Publishing{{Body: []byte("reading this would give a warning")}}, snapshot(t, 0, "a"), snapshot(t, 1, "a", "b"))

	assert.Equal(t, []string{"a", "b"}, s.orderedQueues(t))
	assert.Empty(t, s.warnings)
}

//ci:every-broker
func TestLookingAtAFleetThatIsMissingOrEmptyIsNoError(t *testing.T) {
	s := newScene(t)
	look := func() {
		status, err := s.operator.Status(t.Context())
		require.NoError(t, err)
		assert.Equal(t, fleet.Status{Replicas: []fleet.Replica{}, Orders: []fleet.Order{}}, status)
		log, err := s.operator.Log(t.Context(), 10)
		require.NoError(t, err)
		assert.Empty(t, log)
		_, err = s.operator.Pause(t.Context(), "orders", fleet.Options{})
		require.ErrorIs(t, err, fleet.ErrUnknownQueue)
		assert.ErrorContains(t, err, "fleet.service")
	}

	look()
	assert.Error(t, s.Try(func(channel *amqp.Channel) error {
		return channel.ExchangeDeclarePassive(s.prefix, amqp.ExchangeDirect, true, false, false, false, nil)
	}), "looking declares nothing that lasts")
	for _, stream := range transport.Streams {
		s.store(stream)
	}
	look()
	assert.Empty(t, s.warnings)
}

//ci:every-broker
func TestTheLogGivesItsNewestEntriesInOrder(t *testing.T) {
	s := newScene(t)
	const total = 700
	var entries []amqp.Publishing
	for i := range total {
		body := fmt.Sprintf(`{"at": "2026-03-01T12:00:00Z", "action": "drop", "count": %d}`, i)
		entries = append(entries, amqp.Publishing{Type: "spillway.log.v1", Body: []byte(body)}, amqp.Publishing{Type: "spillway.mark.v1"})
	}
	s.store(transport.Log, entries[:1000], entries[1000:])

	for _, limit := range []int{1, 5, 300, total, total + 1} {
		log, err := s.operator.Log(t.Context(), limit)
		require.NoError(t, err)
		require.Len(t, log, min(limit, total))
		for i, e := range log {
			require.Equal(t, total-len(log)+i, e.Count, "with a limit of %d", limit)
		}
	}
}
