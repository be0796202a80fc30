package errorqueue_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/testbroker"
)

func TestWhatTheManagementAPIGetsCanBeImportedUnlessItIsCut(t *testing.T) {
	t.Parallel()
	host := testbroker.NewVirtualHost(t)
	s := newSceneOn(t, host.Client, classic)
	s.deadLetter(amqp.Publishing{Body: []byte{0, 0xff, 1}, MessageId: "m", Headers: amqp.Table{"nested": amqp.Table{"n": int64(1)}}})
	s.park(amqp.Publishing{Body: []byte("plain")})
	uri, err := amqp.ParseURI(s.URL)
	require.NoError(t, err)
	get := func(truncate int) (array []byte, lines *bytes.Reader) {
		array = host.Request("POST", "queues/"+url.PathEscape(uri.Vhost)+"/"+s.errors+"/get",
			map[string]any{"count": 2, "ackmode": "ack_requeue_true", "encoding": "auto", "truncate": truncate})
		var messages []json.RawMessage
		require.NoError(t, json.Unmarshal(array, &messages))
		s.AwaitDepth(s.errors, 2)
		return array, bytes.NewReader(fmt.Appendf(nil, "%s\n%s", messages[0], messages[1]))
	}

	array, cut := get(2)
	_, err = s.queue.Import(t.Context(), bytes.NewReader(array), errorqueue.ImportOptions{})
	assert.ErrorContains(t, err, "management API")
	_, err = s.queue.Import(t.Context(), cut, errorqueue.ImportOptions{})
	assert.ErrorContains(t, err, "cut the payload from 3 bytes to 2")
	_, whole := get(50_000)
	_, err = s.queue.Import(t.Context(), whole, errorqueue.ImportOptions{})
	require.NoError(t, err)

	messages := s.list(all)
	require.Len(t, messages, 4)
	assert.Equal(t, s.work, messages[2].Origin)
	assert.Equal(t, []string{messages[0].ID, messages[1].ID}, []string{messages[2].ID, messages[3].ID})
}
