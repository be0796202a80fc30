package tracing

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqpv3 "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/presetv3"
	"github.com/spillway/spillway/tracing"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

var errDown = errors.New("the bank is down")

type span = sdktrace.ReadOnlySpan

// spans records what the SDK ends.
type spans struct {
	*tracetest.SpanRecorder
	provider *sdktrace.TracerProvider
}

func newSpans(options ...sdktrace.TracerProviderOption) spans {
	recorder := tracetest.NewSpanRecorder()
	return spans{recorder, sdktrace.NewTracerProvider(append(options, sdktrace.WithSpanProcessor(recorder))...)}
}

func (s spans) option() preset.Option { return tracing.WithProvider(s.provider) }

// await returns the spans of a kind once there are n, in the order in which they were started.
func (s spans) await(t *testing.T, kind trace.SpanKind, n int) (found []span) {
	t.Helper()
	testbroker.Eventually(t, "the spans have ended", func() bool {
		found = nil
		for _, started := range s.Started() {
			if started.SpanKind() == kind && !started.EndTime().IsZero() {
				found = append(found, started)
			}
		}
		return len(found) >= n
	})
	require.Len(t, found, n)
	return found
}

func attributesOf(s span) map[string]any {
	attributes := map[string]any{}
	for _, attribute := range s.Attributes() {
		attributes[string(attribute.Key)] = attribute.Value.AsInterface()
	}
	return attributes
}

func each(spans []span, attribute string) (values []any) {
	for _, s := range spans {
		values = append(values, attributesOf(s)[attribute])
	}
	return values
}

func traceparentOf(s span) string {
	return "00-" + s.SpanContext().TraceID().String() + "-" + s.SpanContext().SpanID().String() + "-01"
}

func assertChild(t *testing.T, parent, child span) {
	t.Helper()
	assert.Equal(t, parent.SpanContext().TraceID(), child.SpanContext().TraceID(), "the trace of %s", child.Name())
	assert.Equal(t, parent.SpanContext().SpanID(), child.Parent().SpanID(), "the parent of %s", child.Name())
}

// fixture is a traced service with one handler, on a real broker.
type fixture struct {
	*testbroker.Client
	spans
	t *testing.T

	queue, errorQueue, deadQueue, receipts string
	settings                               preset.Settings

	router     *message.Router
	subscriber message.Subscriber
	publisher  message.Publisher
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	client := testbroker.Shared(t)
	f := &fixture{
		Client: client, spans: newSpans(), t: t, settings: preset.DefaultSettings(), router: message.NewDefaultRouter(nil),
		queue: client.Name("work"), errorQueue: client.Name("error.queue"), deadQueue: client.Name("dlx_queue"), receipts: client.Name("receipts"),
	}
	f.settings.Retry.MaxAttempts, f.settings.Retry.InitialInterval, f.settings.BrokerTimeout = 2, time.Millisecond, testbroker.Patience
	f.settings.Topology.Error.Exchange, f.settings.Topology.Error.Queue = client.Name("error.direct"), f.errorQueue
	f.settings.Topology.DeadLetter.Exchange, f.settings.Topology.DeadLetter.Queue = client.Name("dlx_exchange"), f.deadQueue
	client.DeclareQueue(f.receipts, nil)
	return f
}

// drivers open the preset, and the subscriber and the publisher to go with it.
var drivers = map[string]func(*fixture, ...preset.Option){"spillway": (*fixture).open, "watermill-v3": (*fixture).openV3}

func (f *fixture) open(options ...preset.Option) {
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(f.URL), f.settings, nil, append(options, f.option())...)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = rabbit.Close() })
	f.router.AddMiddleware(rabbit.Middleware)
	f.subscriber, err = rabbit.NewSubscriber()
	require.NoError(f.t, err)
	f.publisher, err = rabbit.NewPublisher()
	require.NoError(f.t, err)
}

func (f *fixture) openV3(options ...preset.Option) {
	rabbit, err := presetv3.New(amqpv3.NewDurableQueueConfig(f.URL), f.settings, nil, append(options, f.option())...)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = rabbit.Close() })
	f.router.AddMiddleware(rabbit.Middleware)
	f.subscriber, err = amqpv3.NewSubscriber(rabbit.Config(), watermill.NopLogger{})
	require.NoError(f.t, err)
	f.publisher, err = rabbit.NewPublisher()
	require.NoError(f.t, err)
}

func (f *fixture) start(handler message.HandlerFunc) {
	f.router.AddHandler("charge", f.queue, f.subscriber, f.receipts, f.publisher, handler)
	stopped := make(chan error, 1)
	go func() { stopped <- f.router.Run(context.Background()) }()
	testbroker.Receive(f.t, f.router.Running())
	f.t.Cleanup(func() {
		assert.NoError(f.t, f.router.Close())
		assert.NoError(f.t, <-stopped)
		assert.NoError(f.t, f.subscriber.Close())
	})
}
