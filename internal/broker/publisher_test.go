package broker_test

import (
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/testbroker"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

func connect(t *testing.T, url string, timeout time.Duration) *broker.Connection {
	connection := broker.NewConnection(broker.Config{URI: url, Timeout: timeout}, t.Name())
	t.Cleanup(connection.Close)
	return connection
}

func TestConcurrentPublishesEachLearnTheirOwnFate(t *testing.T) {
	t.Parallel()
	client := testbroker.Shared(t)
	queue, full := client.Name("queue"), client.Name("full")
	client.DeclareQueue(queue, nil)
	client.DeclareQueue(full, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	publisher := broker.NewPublisher(connect(t, client.URL, testbroker.Patience))

	const each = 500
	var publishing sync.WaitGroup
	for i := range each {
		publish := func(to broker.Target) error {
			return publisher.Publish(t.Context(), to, amqp.Publishing{Body: []byte(strconv.Itoa(i))})
		}
		publishing.Go(func() { assert.NoError(t, publish(broker.Target{RoutingKey: queue})) })
		publishing.Go(func() { assert.ErrorIs(t, publish(broker.Target{RoutingKey: full}), broker.ErrRefused) })
		publishing.Go(func() {
			assert.ErrorIs(t, publish(broker.Target{RoutingKey: client.Name("missing")}), broker.ErrUnroutable)
		})
		if i%50 == 0 {
			publishing.Go(func() { assert.ErrorContains(t, publish(broker.Target{Exchange: client.Name("missing")}), "missing") })
		}
	}
	publishing.Wait()
	assert.Equal(t, each, client.Depth(queue))
}

func TestOversizedHeadersAreRefusedBeforeTheyKillTheConnection(t *testing.T) {
	t.Parallel()
	client := testbroker.Shared(t)
	connection := connect(t, client.URL, testbroker.Patience)
	link, err := connection.Link(t.Context())
	require.NoError(t, err)

	err = broker.NewPublisher(connection).Publish(t.Context(), broker.Target{RoutingKey: client.Name("queue")},
		amqp.Publishing{Headers: amqp.Table{"large": strings.Repeat("x", 200_000)}})

	require.ErrorContains(t, err, "a frame holds")
	assert.False(t, link.IsClosed())
}

func TestAPublishInAMemoryAlarmTimesOutAndALaterOneSucceeds(t *testing.T) {
	t.Parallel()
	node := testbroker.Private(t)
	client := testbroker.Connect(t, node.URL())
	to := broker.Target{RoutingKey: client.Name("queue")}
	client.DeclareQueue(to.RoutingKey, nil)
	publisher := broker.NewPublisher(connect(t, node.URL(), 2*time.Second))
	// Large enough to fill the socket's buffers, and so to block the write itself.
	large := amqp.Publishing{Body: make([]byte, 15<<20)}

	_, err := node.Ctl("set_vm_memory_high_watermark", "0.0000001")
	require.NoError(t, err)
	testbroker.Eventually(t, "the alarm stops a publish", func() bool {
		err = publisher.Publish(t.Context(), to, large)
		return err != nil
	})
	require.ErrorIs(t, err, broker.ErrTimeout)

	_, err = node.Ctl("set_vm_memory_high_watermark", "0.6")
	require.NoError(t, err)
	testbroker.Eventually(t, "a publish succeeds", func() bool {
		return publisher.Publish(t.Context(), to, amqp.Publishing{}) == nil
	})
}

func TestAServerThatNeverAnswersIsGivenUpOn(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()

	_, err = connect(t, "amqp://"+silent.Addr().String(), 50*time.Millisecond).Link(t.Context())

	require.ErrorContains(t, err, silent.Addr().String())
	assert.ErrorContains(t, err, "deadline exceeded")
}

func TestAMalformedURLNeverShowsItsPassword(t *testing.T) {
	t.Parallel()
	for _, url := range []string{
		"amqp://user:s3cret%zz@127.0.0.1/",
		"amqp://user:s3cret/x@127.0.0.1/",
		"amqp://user:123/s3cret@127.0.0.1/",
		"amqp://user:123?s3cret@127.0.0.1/",
		"amqp://user:123#s3cret@127.0.0.1/",
		"amqp://user:a@s3cret/x@127.0.0.1/",
		"amqp://user:s3cret x@127.0.0.1/",
		"amqp:user:s3cret@127.0.0.1",
		"user:s3cret@127.0.0.1",
	} {
		_, err := broker.Config{URI: url}.Address()
		require.ErrorContains(t, err, "percent-encoded", url)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
