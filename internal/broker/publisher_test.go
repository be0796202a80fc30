package broker_test

import (
	"context"
	"errors"
	"slices"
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

	require.ErrorIs(t, err, broker.ErrTooLarge)
	require.ErrorContains(t, err, "a frame holds")
	assert.False(t, link.IsClosed())
}

func TestWhatAMQPCannotEncodeIsRefusedBeforeItKillsTheConnection(t *testing.T) {
	t.Parallel()
	client := testbroker.Shared(t)
	connection := connect(t, client.URL, testbroker.Patience)
	link, err := connection.Link(t.Context())
	require.NoError(t, err)
	publisher, long := broker.NewPublisher(connection), strings.Repeat("x", 256)

	for cause, err := range map[string]error{
		"routing key":   publisher.Publish(t.Context(), broker.Target{RoutingKey: long}, amqp.Publishing{}),
		"message ID":    publisher.Publish(t.Context(), broker.Target{}, amqp.Publishing{MessageId: long}),
		"header":        publisher.Publish(t.Context(), broker.Target{}, amqp.Publishing{Headers: amqp.Table{"a": []any{amqp.Table{long: 1}}}}),
		"not supported": publisher.Publish(t.Context(), broker.Target{}, amqp.Publishing{Headers: amqp.Table{"a": struct{}{}}}),
	} {
		assert.ErrorContains(t, err, cause)
		assert.True(t, broker.IsRefusal(err), cause)
	}
	assert.False(t, link.IsClosed())
}

// newQueue declares a queue, and returns the way to it.
func newQueue(client *testbroker.Client, name string) broker.Target {
	client.DeclareQueue(client.Name(name), nil)
	return broker.Target{RoutingKey: client.Name(name)}
}

// sendAll sends every message before it waits for the first confirm.
func sendAll(ctx context.Context, publisher *broker.Publisher, to broker.Target, messages []amqp.Publishing) []error {
	confirms := make([]func() error, len(messages))
	for i, msg := range messages {
		confirms[i] = publisher.Send(ctx, to, msg)
	}
	outcomes := make([]error, len(messages))
	for i, confirmed := range confirms {
		outcomes[i] = confirmed()
	}
	return outcomes
}

func numbered(count, bodySize int) []amqp.Publishing {
	messages, body := make([]amqp.Publishing, count), make([]byte, bodySize)
	for i := range messages {
		messages[i] = amqp.Publishing{MessageId: strconv.Itoa(i), Body: body}
	}
	return messages
}

func TestBatchesBeyondTheLimitInFlightArriveInOrder(t *testing.T) {
	t.Parallel()
	client := testbroker.Shared(t)
	publisher := broker.NewPublisher(connect(t, client.URL, testbroker.Patience))
	messages := numbered(broker.MaxInFlight+100, 0)
	targets := []broker.Target{newQueue(client, "a"), newQueue(client, "b"), newQueue(client, "c")}

	var publishing sync.WaitGroup
	for _, to := range targets {
		publishing.Go(func() { assert.NoError(t, errors.Join(sendAll(t.Context(), publisher, to, messages)...)) })
	}
	publishing.Wait()

	for i, delivery := range client.Take(targets[0].RoutingKey, len(messages)) {
		require.Equal(t, strconv.Itoa(i), delivery.MessageId)
	}
}

func TestMoreExchangesThanChannelsAreAllReached(t *testing.T) {
	t.Parallel()
	client := testbroker.Shared(t)
	queue := newQueue(client, "queue").RoutingKey
	connection := broker.NewConnection(broker.Config{URI: client.URL, AMQP: &amqp.Config{ChannelMax: 3}, Timeout: testbroker.Patience}, t.Name())
	defer connection.Close()
	publisher := broker.NewPublisher(connection)

	const exchanges, each = 12, 5
	var publishing sync.WaitGroup
	for i := range exchanges {
		to := broker.Target{Exchange: client.Name(strconv.Itoa(i))}
		client.Bind(to.Exchange, "fanout", "", queue)
		publishing.Go(func() {
			for range each {
				assert.NoError(t, publisher.Publish(t.Context(), to, amqp.Publishing{}))
			}
		})
	}
	publishing.Wait()
	assert.Equal(t, exchanges*each, client.Depth(queue))
}

func TestAnUnroutableMessageSucceedsWhereThatIsAllowed(t *testing.T) {
	t.Parallel()
	client := testbroker.Shared(t)
	publisher := broker.NewPublisher(connect(t, client.URL, testbroker.Patience))
	publisher.AllowUnroutable = true

	assert.NoError(t, publisher.Publish(t.Context(), broker.Target{RoutingKey: client.Name("missing")}, amqp.Publishing{}))
}

func TestIdenticalUnroutableMessagesAllFail(t *testing.T) {
	t.Parallel()
	client := testbroker.Shared(t)
	publisher := broker.NewPublisher(connect(t, client.URL, testbroker.Patience))

	for _, err := range sendAll(t.Context(), publisher, broker.Target{RoutingKey: client.Name("missing")}, make([]amqp.Publishing, 2000)) {
		require.ErrorIs(t, err, broker.ErrUnroutable)
	}
}

func TestAMessageThatClosesTheChannelFailsAlone(t *testing.T) {
	t.Parallel()
	client := testbroker.Shared(t)
	messages := numbered(40, 0)
	messages[10].UserId, messages[25].Expiration = "somebody else", "soon"

	outcomes := assertOnlyTheseFail(t, client, messages, 10, 25)

	assert.ErrorContains(t, outcomes[10], "user_id")
	assert.ErrorContains(t, outcomes[25], "expiration")
}

func assertOnlyTheseFail(t *testing.T, client *testbroker.Client, messages []amqp.Publishing, culprits ...int) []error {
	to := newQueue(client, "queue")
	outcomes := sendAll(t.Context(), broker.NewPublisher(connect(t, client.URL, testbroker.Patience)), to, messages)

	var want, arrived []string
	for i, err := range outcomes {
		if slices.Contains(culprits, i) {
			assert.True(t, broker.IsRefusal(err), err)
		} else {
			assert.NoError(t, err)
			want = append(want, messages[i].MessageId)
		}
	}
	// A message whose confirm was lost with the channel arrives twice.
	for _, delivery := range client.Take(to.RoutingKey, client.Depth(to.RoutingKey)) {
		if !slices.Contains(arrived, delivery.MessageId) {
			arrived = append(arrived, delivery.MessageId)
		}
	}
	assert.Equal(t, want, arrived)
	return outcomes
}

func TestLargeMessagesOnASlowLinkAreEachPublishedOnce(t *testing.T) {
	t.Parallel()
	client := testbroker.Shared(t)
	to, proxy := newQueue(client, "queue"), testbroker.NewProxy(t, client.URL)
	proxy.Limit(12 << 20)
	publisher := broker.NewPublisher(connect(t, proxy.URL, 3*time.Second))

	// Together they take twice the timeout.
	messages := numbered(12, 6<<20)
	var publishing sync.WaitGroup
	for _, msg := range messages {
		publishing.Go(func() { assert.NoError(t, publisher.Publish(t.Context(), to, msg)) })
	}
	publishing.Wait()

	assert.Equal(t, len(messages), client.Depth(to.RoutingKey))
	assert.Equal(t, 1, proxy.Accepted())
}

func TestPublishesOnASilentNetwork(t *testing.T) {
	t.Parallel()
	client := testbroker.Shared(t)
	to := newQueue(client, "queue")
	silenced := func(t *testing.T, timeout time.Duration) (*broker.Publisher, *testbroker.Proxy) {
		proxy := testbroker.NewProxy(t, client.URL)
		publisher := broker.NewPublisher(connect(t, proxy.URL, timeout))
		require.NoError(t, publisher.Publish(t.Context(), to, amqp.Publishing{}))
		proxy.Silence()
		return publisher, proxy
	}

	t.Run("share one timeout, and blame no alarm", func(t *testing.T) {
		t.Parallel()
		const timeout = 2 * time.Second
		publisher, proxy := silenced(t, timeout)

		started := time.Now()
		outcomes := sendAll(t.Context(), publisher, to, numbered(3*broker.MaxInFlight, 0))

		assert.Less(t, time.Since(started), 2*timeout)
		for _, err := range outcomes {
			require.ErrorIs(t, err, broker.ErrTimeout)
			require.NotErrorIs(t, err, broker.ErrBlocked)
		}
		require.ErrorIs(t, outcomes[0], broker.ErrOutcomeUnknown)
		proxy.Up()
		testbroker.Eventually(t, "a publish succeeds", func() bool { return publisher.Publish(t.Context(), to, amqp.Publishing{}) == nil })
	})

	t.Run("keep the connection when a confirm is only late", func(t *testing.T) {
		t.Parallel()
		publisher, proxy := silenced(t, 2*time.Second)

		require.ErrorIs(t, publisher.Publish(t.Context(), to, amqp.Publishing{}), broker.ErrOutcomeUnknown)
		proxy.Up()

		require.NoError(t, publisher.Publish(t.Context(), to, amqp.Publishing{}))
		assert.Equal(t, 1, proxy.Accepted())
	})

	t.Run("end at their deadline, also in a stuck write and behind it", func(t *testing.T) {
		t.Parallel()
		publisher, _ := silenced(t, time.Hour)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()

		outcomes := sendAll(ctx, publisher, to, numbered(2, 15<<20))

		require.ErrorIs(t, outcomes[0], context.DeadlineExceeded)
		require.ErrorIs(t, outcomes[0], broker.ErrOutcomeUnknown)
		require.ErrorIs(t, outcomes[1], context.DeadlineExceeded)
		assert.NotErrorIs(t, outcomes[1], broker.ErrOutcomeUnknown)
	})

	t.Run("end on a cancel while their channel is being opened", func(t *testing.T) {
		t.Parallel()
		publisher, _ := silenced(t, time.Hour)
		ctx, cancel := context.WithCancel(t.Context())
		confirmed := publisher.Send(ctx, broker.Target{Exchange: "amq.direct"}, amqp.Publishing{})
		cancel()

		assert.ErrorIs(t, confirmed(), context.Canceled)
	})

	t.Run("all fail when the connection is lost, so that none overtakes another", func(t *testing.T) {
		t.Parallel()
		publisher, proxy := silenced(t, time.Hour)
		var confirms []func() error
		for _, msg := range numbered(broker.MaxInFlight+1, 0) {
			confirms = append(confirms, publisher.Send(t.Context(), to, msg))
		}
		proxy.Down()

		assert.ErrorIs(t, confirms[broker.MaxInFlight](), broker.ErrUnreachable)
		for _, confirmed := range confirms {
			require.Error(t, confirmed())
		}
	})
}

func TestOnABrokerWithLimits(t *testing.T) {
	t.Parallel()
	node := testbroker.Private(t, "max_message_size = 100000")

	t.Run("a message that is too large fails alone", func(t *testing.T) {
		messages := numbered(30, 10)
		messages[7].Body, messages[8].Body = make([]byte, 100_001), make([]byte, 5<<20)

		outcomes := assertOnlyTheseFail(t, testbroker.Connect(t, node.URL()), messages, 7, 8)

		assert.ErrorIs(t, outcomes[7], broker.ErrTooLarge)
		assert.ErrorIs(t, outcomes[8], broker.ErrTooLarge)
	})

	t.Run("a publish in a memory alarm is blocked, and a later one succeeds", func(t *testing.T) {
		to := newQueue(testbroker.Connect(t, node.URL()), "queue")
		connection := connect(t, node.URL(), 2*time.Second)
		publisher := broker.NewPublisher(connection)

		_, err := node.Ctl("set_vm_memory_high_watermark", "0.0000001")
		require.NoError(t, err)
		testbroker.Eventually(t, "the alarm stops a publish", func() bool {
			err = publisher.Publish(t.Context(), to, amqp.Publishing{})
			return err != nil
		})
		require.ErrorIs(t, err, broker.ErrBlocked)
		require.ErrorIs(t, err, broker.ErrTimeout)
		require.ErrorContains(t, connection.Health(), "low on memory")

		err = publisher.Publish(t.Context(), to, amqp.Publishing{})
		require.ErrorIs(t, err, broker.ErrBlocked)
		require.NotErrorIs(t, err, broker.ErrOutcomeUnknown, "it was held back")

		_, err = node.Ctl("set_vm_memory_high_watermark", "0.6")
		require.NoError(t, err)
		testbroker.Eventually(t, "the connection is healthy", func() bool { return connection.Health() == nil })
		assert.NoError(t, publisher.Publish(t.Context(), to, amqp.Publishing{}))
	})
}
