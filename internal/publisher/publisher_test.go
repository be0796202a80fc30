package publisher_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/publisher"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

// fixture is a queue, and a config that publishes to the queue that a topic names.
type fixture struct {
	*testbroker.Client
	t       *testing.T
	queue   string
	config  publisher.Config
	results chan middleware.PublishResult
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	client := testbroker.Shared(t)
	f := &fixture{Client: client, t: t, queue: client.Name("queue"), results: make(chan middleware.PublishResult, 1000)}
	client.DeclareQueue(f.queue, nil)
	f.config = publisher.Config{
		Broker:     broker.Config{URI: client.URL, Timeout: testbroker.Patience},
		Reconnect:  backoff.Exponential{Initial: 10 * time.Millisecond, Multiplier: 1, Max: time.Second},
		Marshal:    wmamqp.DefaultMarshaler{}.Marshal,
		Exchange:   func(string) string { return "" },
		RoutingKey: func(topic string) string { return topic },
		Observers: []middleware.PublishObserver{func(middleware.PublishEvent) func(middleware.PublishResult, error) {
			return func(result middleware.PublishResult, _ error) { f.results <- result }
		}},
	}
	return f
}

func (f *fixture) open() *publisher.Publisher {
	p, err := publisher.New(f.t.Context(), f.config)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = p.Close() })
	return p
}

func (f *fixture) throughProxy() *testbroker.Proxy {
	proxy := testbroker.NewProxy(f.t, f.URL)
	f.config.Broker.URI = proxy.URL
	return proxy
}

// assertResults checks what the observer has been told since the last check.
func (f *fixture) assertResults(want ...middleware.PublishResult) {
	f.t.Helper()
	var got []middleware.PublishResult
	for len(f.results) > 0 {
		got = append(got, <-f.results)
	}
	assert.Equal(f.t, want, got)
}

func numbered(count int) (messages []*message.Message) {
	for i := range count {
		messages = append(messages, message.NewMessage(strconv.Itoa(i), []byte(strconv.Itoa(i))))
	}
	return messages
}

func TestMessagesOfOneCallArriveInOrder(t *testing.T) {
	f := newFixture(t)

	require.NoError(t, f.open().Publish(f.queue, numbered(200)...))

	for i, delivery := range f.Take(f.queue, 200) {
		require.Equal(t, strconv.Itoa(i), string(delivery.Body))
	}
}

func TestAnErrorCountsTheFailuresAndMatchesEachKind(t *testing.T) {
	f := newFixture(t)
	short := f.Name("short")
	f.DeclareQueue(short, amqp.Table{"x-max-length": 2, "x-overflow": "reject-publish"})
	messages := numbered(4)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	messages[3].SetContext(ended)

	err := f.open().Publish(short, messages...)

	require.ErrorContains(t, err, `2 of 4 messages failed, first "2": cannot publish to queue`)
	assert.ErrorIs(t, err, broker.ErrRefused)
	assert.ErrorIs(t, err, context.Canceled)
	assert.NotErrorIs(t, err, broker.ErrOutcomeUnknown)
	f.assertResults(middleware.PublishConfirmed, middleware.PublishConfirmed, middleware.PublishRefused, middleware.PublishAborted)
}

func TestAnUnroutableMessageFailsUnlessThatIsAllowed(t *testing.T) {
	f := newFixture(t)

	require.ErrorIs(t, f.open().Publish(f.Name("missing"), numbered(1)...), broker.ErrUnroutable)
	f.config.AllowUnroutable = true
	require.NoError(t, f.open().Publish(f.Name("missing"), numbered(1)...))

	f.assertResults(middleware.PublishUnroutable, middleware.PublishConfirmed)
}

func TestEveryWayToSayNoIsARefusal(t *testing.T) {
	f := newFixture(t)
	f.config.Exchange = func(topic string) string { return topic }
	p, oversized := f.open(), message.NewMessage("oversized", nil)
	oversized.Metadata.Set("note", strings.Repeat("x", 200_000))

	assert.ErrorIs(t, p.Publish(f.Name("missing"), numbered(1)...), broker.ErrRefused)
	assert.ErrorIs(t, p.Publish("amq.direct", oversized), broker.ErrRefused)
	f.assertResults(middleware.PublishRefused, middleware.PublishRefused)
}

func TestAFailingMarshalerStopsTheWholeCall(t *testing.T) {
	f := newFixture(t)
	f.config.Marshal = func(msg *message.Message) (amqp.Publishing, error) {
		if msg.UUID == "1" {
			panic("no schema")
		}
		return amqp.Publishing{}, nil
	}

	err := f.open().Publish(f.queue, numbered(3)...)

	require.ErrorIs(t, err, publisher.ErrMarshal)
	assert.ErrorContains(t, err, `cannot marshal message "1"`)
	assert.Zero(t, f.Depth(f.queue))
	f.assertResults(middleware.PublishAborted, middleware.PublishAborted, middleware.PublishAborted)
}

func TestAnExchangeIsDeclaredAgainWhenItIsGone(t *testing.T) {
	f := newFixture(t)
	exchange := f.Name("exchange")
	f.config.Exchange = func(string) string { return exchange }
	f.config.Declare = func(channel *amqp.Channel, name string) error {
		return errors.Join(channel.ExchangeDeclare(name, "fanout", true, false, false, false, nil), channel.QueueBind(f.queue, "", name, false, nil))
	}
	p := f.open()

	require.NoError(t, p.Publish("", numbered(1)...))
	f.Do(func(channel *amqp.Channel) error { return channel.ExchangeDelete(exchange, false, false) })
	require.NoError(t, p.Publish("", numbered(50)...))

	assert.Equal(t, 51, f.Depth(f.queue))
}

func TestAPanicInADeclarationFailsOnlyThePublish(t *testing.T) {
	f := newFixture(t)
	f.config.Exchange = func(topic string) string { return topic }
	f.config.RoutingKey = func(string) string { return f.queue }
	f.config.Declare = func(*amqp.Channel, string) error { panic("no builder") }
	p := f.open()

	assert.ErrorContains(t, p.Publish(f.Name("exchange"), numbered(1)...), "no builder")
	assert.NoError(t, p.Publish("", numbered(1)...))
}

func TestAnObserverAddsMetadataToWhatIsSentAndNotToTheCallersMessage(t *testing.T) {
	f := newFixture(t)
	type key struct{}
	logs := watermill.NewCaptureLogger()
	f.config.Logger = logs
	f.config.Observers = append(f.config.Observers,
		func(middleware.PublishEvent) func(middleware.PublishResult, error) { panic("before") },
		func(event middleware.PublishEvent) func(middleware.PublishResult, error) {
			event.Message.Metadata.Set("traceparent", event.Message.Context().Value(key{}).(string)+" to "+event.RoutingKey)
			return func(middleware.PublishResult, error) { panic("after") }
		})
	msg := message.NewMessageWithContext(context.WithValue(t.Context(), key{}, "span"), "1", nil)

	require.NoError(t, f.open().Publish(f.queue, msg))

	assert.Equal(t, "span to "+f.queue, f.Take(f.queue, 1)[0].Headers["traceparent"])
	assert.Empty(t, msg.Metadata)
	assert.Len(t, logs.Captured()[watermill.ErrorLogLevel], 2)
	f.assertResults(middleware.PublishConfirmed)
}

func TestAPublishEndsAtItsMessagesDeadline(t *testing.T) {
	f := newFixture(t)
	proxy := f.throughProxy()
	f.config.Broker.Timeout = time.Hour
	p := f.open()
	require.NoError(t, p.Publish(f.queue, numbered(1)...))
	proxy.Silence()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()

	err := p.Publish(f.queue, message.NewMessageWithContext(ctx, "late", nil))

	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorIs(t, err, broker.ErrOutcomeUnknown)
	f.assertResults(middleware.PublishConfirmed, middleware.PublishUnknown)
}

func TestHealthFollowsTheBrokerWithoutAPublish(t *testing.T) {
	f := newFixture(t)
	proxy := f.throughProxy()
	p := f.open()
	require.NoError(t, p.Health())

	proxy.Down()
	testbroker.Eventually(t, "health is red", func() bool { return p.Health() != nil })
	assert.ErrorIs(t, p.Publish(f.queue, numbered(1)...), broker.ErrUnreachable)
	_, err := publisher.New(f.t.Context(), f.config)
	assert.ErrorIs(t, err, broker.ErrUnreachable)

	proxy.Up()
	testbroker.Eventually(t, "health is green", func() bool { return p.Health() == nil })
	assert.NoError(t, p.Publish(f.queue, numbered(1)...))
	f.assertResults(middleware.PublishUnreachable, middleware.PublishConfirmed)
}

func TestCloseWaitsForWhatIsInFlight(t *testing.T) {
	f := newFixture(t)
	proxy := f.throughProxy()
	started := make(chan struct{})
	f.config.Observers = nil
	f.config.Marshal = func(msg *message.Message) (amqp.Publishing, error) {
		if msg.UUID == "in flight" {
			close(started)
		}
		return amqp.Publishing{}, nil
	}
	p := f.open()
	proxy.Silence()
	published, closed := make(chan error, 1), make(chan error, 1)
	go func() { published <- p.Publish(f.queue, message.NewMessage("in flight", nil)) }()
	testbroker.Receive(t, started)

	go func() { closed <- p.Close() }()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	testbroker.Eventually(t, "new calls are refused", func() bool {
		return errors.Is(p.Publish(f.queue, message.NewMessageWithContext(ended, "late", nil)), publisher.ErrClosed)
	})
	require.Empty(t, closed)
	proxy.Up()

	require.NoError(t, testbroker.Receive(t, published))
	require.NoError(t, testbroker.Receive(t, closed))
	assert.Equal(t, 1, f.Depth(f.queue))
}
