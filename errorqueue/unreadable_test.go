package errorqueue_test

import (
	"bytes"
	"net"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
)

// celeryConn writes a header called "odd" as Celery's client writes a long integer.
type celeryConn struct{ net.Conn }

func (c celeryConn) Write(p []byte) (int, error) {
	return c.Conn.Write(bytes.ReplaceAll(p, []byte("\x03oddl"), []byte("\x03oddL")))
}

func (s *scene) parkWithOddHeader(value any) {
	connection, err := amqp.DialConfig(s.URL, amqp.Config{Dial: func(network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(s.t.Context(), network, address)
		return celeryConn{conn}, err
	}})
	require.NoError(s.t, err)
	defer connection.Close()
	channel, err := connection.Channel()
	require.NoError(s.t, err)
	msg := parked(s.work, "boom", "odd")
	msg.Headers["odd"] = value
	depth := s.Depth(s.errors)
	require.NoError(s.t, channel.Publish("", s.errors, false, false, msg))
	s.AwaitDepth(s.errors, depth+1)
}

//ci:every-broker
func TestAHeaderThatTheClientCannotReadHidesNoMessage(t *testing.T) {
	t.Parallel()
	deep := amqp.Table{}
	for range 40 {
		deep = amqp.Table{"t": deep}
	}
	for name, value := range map[string]any{"long array": make([]any, 9000), "deep table": deep, "type L": int64(7)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, classic)
			s.parkWithOddHeader(value)
			s.park(parked(s.work, "boom", "behind"))

			messages := s.list(all)
			require.Equal(t, []string{"odd", "behind"}, s.bodies(all))
			if name == "type L" && s.AtLeast(3, 13) && messages[0].UnreadableHeaders == nil {
				assert.Equal(t, value, messages[0].Delivery.Headers["odd"], "the broker has converted it")
				return
			}
			assert.Equal(t, []any{[]string{"odd"}, "boom"}, []any{messages[0].UnreadableHeaders, messages[0].Error})
			var file bytes.Buffer
			_, err := s.queue.Export(t.Context(), &file, errorqueue.Selection{Limit: 1})
			require.NoError(t, err)

			report := s.replay(all, errorqueue.ReplayOptions{})
			require.Len(t, report.Kept, 1)
			require.ErrorIs(t, report.Kept[0].Reason, errorqueue.ErrUnreadable)
			s.replay(all, errorqueue.ReplayOptions{MoveUnreadable: true})
			assert.Equal(t, []string{"behind", "odd"}, s.takeBodies(s.work, 2))
			assert.Equal(t, messages[0].ID, s.mustLoad(file.String())[0].ID)
		})
	}
}

func TestHeadersThatDeadLetteringGrewPastAFrameHideNoMessage(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	s.deadLetter(amqp.Publishing{Body: []byte("grown"), Headers: amqp.Table{"large": strings.Repeat("x", 131_000)}})

	messages := s.list(all)

	require.Len(t, messages, 1)
	assert.Equal(t, []any{[]string{"large"}, s.work, "grown"}, []any{messages[0].UnreadableHeaders, messages[0].Origin, string(messages[0].Delivery.Body)})
	report, err := s.queue.Drop(t.Context(), all, errorqueue.DropOptions{})
	require.NoError(t, err)
	assert.Equal(t, []string{messages[0].ID}, report.IDs)
}
