package mover

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/internal/wire"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

func newLine(t *testing.T) (*testbroker.Client, *Line, topology.Endpoint) {
	t.Parallel()
	client := testbroker.Shared(t)
	connection := broker.NewConnection(broker.Config{URI: client.URL, Timeout: testbroker.Patience}, "line")
	t.Cleanup(connection.Close)
	queue := client.Name("held")
	client.DeclareQueue(queue, amqp.Table{topology.QueueType: topology.Quorum})
	return client, New(connection, topology.NewDeclarer(connection, true, watermill.NopLogger{})).NewLine(), topology.Endpoint{Target: broker.Target{RoutingKey: queue}, Queue: queue}
}

func TestALineKeepsTheOrderWhateverThePriorities(t *testing.T) {
	client, line, to := newLine(t)
	const count = 2 * maxRound
	var done []int
	for i := range count {
		line.Forward(&amqp.Delivery{Body: fmt.Append(nil, i), Priority: uint8(i % 10)}, to, func(err error) {
			assert.NoError(t, err)
			done = append(done, i)
		})
	}
	line.Mark("end", to, func(err error) { assert.NoError(t, err) })
	line.Close()
	require.Len(t, done, count)
	assert.IsIncreasing(t, done)

	client.Do(func(channel *amqp.Channel) error {
		deliveries, err := channel.Consume(to.Queue, "", false, false, false, false, nil)
		require.NoError(t, err)
		for i := range count {
			require.Equal(t, fmt.Sprint(i), string(testbroker.Receive(t, deliveries).Body))
		}
		last := testbroker.Receive(t, deliveries)
		token, _ := wire.MarkerToken(&last)
		assert.Equal(t, "end", token)
		return nil
	})
}

func TestNothingFollowsACopyThatFailed(t *testing.T) {
	client, line, to := newLine(t)
	missing := topology.Endpoint{Target: broker.Target{RoutingKey: client.Name("missing")}}
	results := make(chan error, 2)
	report := func(err error) { results <- err }
	line.Forward(&amqp.Delivery{}, missing, report)
	require.ErrorIs(t, testbroker.Receive(t, results), broker.ErrUnroutable)
	line.Forward(&amqp.Delivery{}, to, report)
	require.ErrorIs(t, testbroker.Receive(t, results), broker.ErrUnroutable)
	line.Close()
	assert.Zero(t, client.Depth(to.Queue))
}

func TestAForwardedMessageArrivesAsItLeft(t *testing.T) {
	client, line, to := newLine(t)
	sent := amqp.Delivery{
		Exchange: "events", RoutingKey: "order.placed", Priority: 7, Expiration: "1", UserId: "somebody-else", DeliveryMode: amqp.Transient,
		MessageId: "m", Type: "placed", Body: []byte("body"),
		Headers: amqp.Table{
			"account": "A", "x-retry-count": int64(2), "CC": []any{to.Queue}, "spillway-marker": "forged", "spillway-forwarded": "forged",
			"x-death": []any{amqp.Table{"queue": to.Queue, "reason": "expired"}},
		},
	}
	huge := amqp.Delivery{Headers: amqp.Table{"account": "A", "blob": strings.Repeat("x", 128<<10-200)}}
	for _, d := range []*amqp.Delivery{&sent, &huge} {
		line.Forward(d, to, func(err error) { assert.NoError(t, err) })
	}
	line.Close()

	copies := client.Take(to.Queue, 2)
	_, isMarker := wire.MarkerToken(&copies[0])
	assert.False(t, isMarker)
	got, err := wire.Arrived(copies[0])
	require.NoError(t, err)
	got.Acknowledger, got.DeliveryTag, got.MessageCount = nil, 0, 0
	delete(got.Headers, "x-delivery-count")
	assert.Equal(t, sent, got)

	got, err = wire.Arrived(copies[1])
	require.ErrorContains(t, err, "blob")
	assert.Equal(t, "A", got.Headers["account"])
}

func TestALineClosesAfterItsBrokerHasGone(t *testing.T) {
	client, _, to := newLine(t)
	proxy := testbroker.NewProxy(t, client.URL)
	connection := broker.NewConnection(broker.Config{URI: proxy.URL, Timeout: testbroker.Patience}, "line")
	defer connection.Close()
	line, results := New(connection, topology.NewDeclarer(connection, true, watermill.NopLogger{})).NewLine(), make(chan error, 1)
	report := func(err error) { results <- err }
	line.Forward(&amqp.Delivery{}, to, report)
	require.NoError(t, testbroker.Receive(t, results))

	proxy.Down()
	testbroker.Eventually(t, "the channel has died", line.channel.IsClosed)
	line.Forward(&amqp.Delivery{}, to, report)
	require.Error(t, testbroker.Receive(t, results))
	assert.Nil(t, line.channel, "closing it without its link would panic")
	line.Close()
}
