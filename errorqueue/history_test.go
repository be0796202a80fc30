package errorqueue_test

import (
	"fmt"
	"testing"
	"time"

	watermillamqp "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
)

// failAgain parks the one message in the work queue, and returns it as it was delivered.
func (s *scene) failAgain(reason string) amqp.Delivery {
	d := s.Take(s.work, 1)[0]
	s.park(parkedAs(d, header.Failure{Queue: s.work, Error: reason, LastAt: time.Now()}))
	return d
}

func TestTheHistoryKeepsTheFirstFailureAndTheLatestReplays(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.park(parkedAs(amqp.Delivery{Body: []byte("EUO")}, header.Failure{Queue: s.work, Handler: "bill", Error: "no such currency", FirstAt: failedAt}))
	original := s.list(all)[0]
	require.Zero(t, original.History)

	_, err := s.queue.ReplayEdited(t.Context(), original.ID, []byte("EUR"), errorqueue.ReplayOptions{By: "support"})
	require.NoError(t, err)
	assert.Equal(t, "EUR", string(s.failAgain("timeout").Body))
	first := s.list(all)[0].History.Replays[0]
	assert.Equal(t, errorqueue.Replay{At: first.At, By: "support", Edited: true}, first)
	assert.WithinDuration(t, time.Now(), first.At, time.Hour)

	for i := range 11 {
		s.replay(all, errorqueue.ReplayOptions{By: fmt.Sprint("job ", i)})
		_, err := watermillamqp.DefaultMarshaler{}.Unmarshal(s.failAgain("timeout"))
		require.NoError(t, err, "stock Watermill reads a replayed message")
	}

	history := s.list(all)[0].History
	assert.Equal(t, 12, history.Count)
	assert.True(t, history.Edited)
	assert.Equal(t, errorqueue.FirstFailure{At: failedAt, Origin: s.work, Handler: "bill", Kind: "exhausted", Error: "no such currency"}, history.FirstFailure)
	require.Len(t, history.Replays, 10)
	assert.Equal(t, []any{"job 1", "job 10", false}, []any{history.Replays[0].By, history.Replays[9].By, history.Replays[9].Edited})
}

func TestAMalformedHistoryIsStartedAnew(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.park(parkedAs(amqp.Delivery{Headers: amqp.Table{header.HistoryName: `{"count":"many"`}}, header.Failure{Queue: s.work}))

	s.replay(all, errorqueue.ReplayOptions{})

	s.failAgain("timeout")
	assert.Equal(t, 1, s.list(all)[0].History.Count)
}

func TestAnEditedMessageStaysAsItWasUntilItsCopyIsConfirmed(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	full := s.Name("full")
	s.DeclareQueue(full, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	s.park(parked(full, "boom", "original"))
	id := s.list(all)[0].ID

	report, err := s.queue.ReplayEdited(t.Context(), id, []byte("edited"), errorqueue.ReplayOptions{})
	require.NoError(t, err)
	require.Len(t, report.Kept, 1)
	require.Equal(t, []string{"original"}, s.bodies(all))

	_, err = s.queue.ReplayEdited(t.Context(), id, []byte("edited"), errorqueue.ReplayOptions{To: s.work})
	require.NoError(t, err)
	_, err = s.queue.ReplayEdited(t.Context(), id, []byte("twice"), errorqueue.ReplayOptions{To: s.work})
	require.ErrorIs(t, err, errorqueue.ErrNoMessage)
	assert.Equal(t, []string{"edited"}, s.takeBodies(s.work, 1))
}
