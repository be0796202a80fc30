package tracing

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

func receipt(*message.Message) ([]*message.Message, error) {
	return []*message.Message{message.NewMessage("receipt-7", nil)}, nil
}

func failing(*message.Message) ([]*message.Message, error) { return nil, errDown }

// failUntilReplayed takes a message that send publishes through two rounds, the error queue and a replay, and returns its attempts.
func (f *fixture) failUntilReplayed(open func(*fixture, ...preset.Option), send func()) []span {
	f.settings.DelayedRetry = []time.Duration{20 * time.Millisecond}
	f.Name("work.wait.20ms")
	open(f)
	var mended atomic.Bool
	f.start(func(msg *message.Message) ([]*message.Message, error) {
		if mended.Load() {
			return receipt(msg)
		}
		return nil, errDown
	})
	send()
	first := f.await(f.t, trace.SpanKindConsumer, 4)[0]

	parked, err := errorqueue.Open(f.t.Context(), errorqueue.Config{URL: f.URL, Queue: f.errorQueue})
	require.NoError(f.t, err)
	defer parked.Close()
	mended.Store(true)
	report, err := parked.Replay(f.t.Context(), errorqueue.Selection{Match: "the bank is down"}, errorqueue.ReplayOptions{})
	require.NoError(f.t, err)
	require.Len(f.t, report.IDs, 1)

	attempts := f.await(f.t, trace.SpanKindConsumer, 5)
	assert.Equal(f.t, []any{"retried", "delayed", "retried", "republished", "handled"}, each(attempts, "spillway.outcome"))
	assert.Equal(f.t, []any{int64(1), int64(2), int64(3), int64(4), int64(1)}, each(attempts, "spillway.attempt"))
	assert.Contains(f.t, f.Take(f.receipts, 1)[0].Headers["traceparent"], first.SpanContext().TraceID().String())
	return attempts
}

func TestOneTraceLeadsFromThePublishThroughRetriesParkingAndReplayToTheOutput(t *testing.T) {
	for name, open := range drivers {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			ctx, request := f.provider.Tracer("shop").Start(t.Context(), "POST /orders")
			attempts := f.failUntilReplayed(open, func() {
				require.NoError(t, f.publisher.Publish(f.queue, message.NewMessageWithContext(ctx, "order-7", nil)))
			})

			publishes := f.await(t, trace.SpanKindProducer, 2)
			assertChild(t, request.(span), publishes[0])
			for _, attempt := range attempts {
				assertChild(t, publishes[0], attempt)
			}
			assertChild(t, attempts[4], publishes[1])

			server, err := amqp091.ParseURI(f.URL)
			require.NoError(t, err)
			assert.Equal(t, "publish "+f.queue, publishes[0].Name())
			assert.Equal(t, map[string]any{
				"messaging.system": "rabbitmq", "messaging.operation.name": "publish", "messaging.operation.type": "send",
				"messaging.destination.name": f.queue, "messaging.rabbitmq.destination.routing_key": f.queue, "messaging.message.id": "order-7",
				"server.address": server.Host, "server.port": int64(server.Port),
			}, attributesOf(publishes[0]))
			assert.Equal(t, "process "+f.queue, attempts[3].Name())
			assert.Equal(t, map[string]any{
				"messaging.system": "rabbitmq", "messaging.operation.name": "process", "messaging.operation.type": "process",
				"messaging.destination.name": f.queue, "messaging.rabbitmq.destination.routing_key": f.queue, "messaging.message.id": "order-7",
				"error.type": "*errors.errorString", "spillway.handler": "charge", "spillway.attempt": int64(4),
				"spillway.outcome": "republished", "spillway.kind": "exhausted", "spillway.destination": f.errorQueue,
				"server.address": server.Host, "server.port": int64(server.Port), "messaging.rabbitmq.message.delivery_tag": int64(2),
			}, attributesOf(attempts[3]))
			assert.Equal(t, "the bank is down", attempts[3].Status().Description)
			assert.Equal(t, codes.Unset, attempts[4].Status().Code)
		})
	}
}

func TestASpanNamesAClusterByItsNodes(t *testing.T) {
	f := newFixture(t)
	f.settings.Addresses = []string{testbroker.NewProxy(t, f.URL).Address, testbroker.NewProxy(t, f.URL).Address}
	f.open()
	f.start(receipt)
	f.Publish("", f.queue, amqp091.Publishing{})

	for _, kind := range []trace.SpanKind{trace.SpanKindConsumer, trace.SpanKindProducer} {
		attributes := attributesOf(f.await(t, kind, 1)[0])
		assert.Equal(t, strings.Join(f.settings.Addresses, ","), attributes["server.address"])
		assert.NotContains(t, attributes, "server.port")
	}
}

func TestAMessageWithoutATraceStaysInThatOfItsFirstAttempt(t *testing.T) {
	for driver, open := range drivers {
		for name, headers := range map[string]amqp091.Table{"no headers": nil, "malformed": {"traceparent": "00-ab", "tracestate": "a=b"}} {
			t.Run(driver+"/"+name, func(t *testing.T) {
				f := newFixture(t)
				attempts := f.failUntilReplayed(open, func() { f.Publish("", f.queue, amqp091.Publishing{Headers: headers}) })
				assert.False(t, attempts[0].Parent().IsValid())
				for _, attempt := range attempts[1:] {
					assertChild(t, attempts[0], attempt)
					assert.Zero(t, attempt.SpanContext().TraceState().Len())
				}
			})
		}
	}
}

func TestAProducersHeadersAreFollowedAndParkedUnchanged(t *testing.T) {
	f := newFixture(t)
	f.open()
	f.start(func(msg *message.Message) ([]*message.Message, error) {
		assert.Equal(t, "acme", baggage.FromContext(msg.Context()).Member("tenant").Value())
		return nil, errDown
	})
	f.Bind(f.Name("orders"), "topic", "#", f.queue)
	sent := amqp091.Table{"traceparent": []byte("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"), "tracestate": "a=b", "baggage": "tenant=acme"}
	f.Publish(f.Name("orders"), "eu.placed", amqp091.Publishing{Headers: sent, MessageId: "m-7", CorrelationId: "c-7"})

	assert.Subset(t, f.Take(f.errorQueue, 1)[0].Headers, sent)
	last := f.await(t, trace.SpanKindConsumer, 2)[1]
	assert.Equal(t, "00f067aa0ba902b7 a=b", last.Parent().SpanID().String()+" "+last.SpanContext().TraceState().String())
	assert.Subset(t, attributesOf(last), map[string]any{
		"messaging.destination.name": f.Name("orders") + ":eu.placed:" + f.queue, "messaging.message.id": "m-7", "messaging.message.conversation_id": "c-7",
	})
}

func TestAnOutputCarriesItsAttemptThroughWatermillsPublisher(t *testing.T) {
	f := newFixture(t)
	f.open()
	var err error
	f.publisher, err = amqp.NewPublisher(amqp.NewDurableQueueConfig(f.URL), watermill.NopLogger{})
	require.NoError(t, err)
	defer f.publisher.Close()
	f.start(receipt)
	f.Publish("", f.queue, amqp091.Publishing{Headers: amqp091.Table{"baggage": "tenant=acme"}})

	headers := f.Take(f.receipts, 1)[0].Headers
	assert.Equal(t, traceparentOf(f.await(t, trace.SpanKindConsumer, 1)[0]), headers["traceparent"])
	assert.Equal(t, "tenant=acme", headers["baggage"])
}

func TestARecoverersPublishIsAChildOfTheLastAttempt(t *testing.T) {
	f := newFixture(t)
	f.open(preset.WithRecoverer(recoverer.Republish(laterPublisher{f}, f.receipts)))
	f.start(failing)
	f.Publish("", f.queue, amqp091.Publishing{})

	publish := f.await(t, trace.SpanKindProducer, 1)[0]
	assertChild(t, f.await(t, trace.SpanKindConsumer, 2)[1], publish)
	assert.Equal(t, traceparentOf(publish), f.Take(f.receipts, 1)[0].Headers["traceparent"])
}

// laterPublisher is the preset's publisher, for an option that is made before it.
type laterPublisher struct{ f *fixture }

func (p laterPublisher) Publish(topic string, messages ...*message.Message) error {
	return p.f.publisher.Publish(topic, messages...)
}

func (laterPublisher) Close() error { return nil }

func TestAFailedOutputFailsEachPublishAndItsAttempt(t *testing.T) {
	f := newFixture(t)
	f.DeleteQueue(f.receipts)
	f.open()
	f.start(receipt)
	f.Publish("", f.queue, amqp091.Publishing{})

	parked, attempt := f.Take(f.errorQueue, 1)[0], f.await(t, trace.SpanKindConsumer, 1)[0]
	assert.Equal(t, codes.Error, attempt.Status().Code)
	assert.Equal(t, "republished", attributesOf(attempt)["spillway.outcome"])
	assert.Equal(t, traceparentOf(attempt), parked.Headers["traceparent"])
	for _, publish := range f.await(t, trace.SpanKindProducer, 2) {
		assertChild(t, attempt, publish)
		assert.Equal(t, codes.Error, publish.Status().Code)
		assert.Equal(t, "unroutable", attributesOf(publish)["error.type"])
	}
}

func TestAPublishContinuesTheTraceInTheMetadataAndLeavesTheCallersMessageAlone(t *testing.T) {
	f := newFixture(t)
	f.open()
	const stored = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	msg := message.NewMessage("order-7", nil)
	msg.Metadata.Set("traceparent", stored)
	require.NoError(t, f.publisher.Publish(f.receipts, msg))

	publish := f.await(t, trace.SpanKindProducer, 1)[0]
	assert.Equal(t, "00f067aa0ba902b7", publish.Parent().SpanID().String())
	assert.Equal(t, traceparentOf(publish), f.Take(f.receipts, 1)[0].Headers["traceparent"])
	assert.Equal(t, message.Metadata{"traceparent": stored}, msg.Metadata)
}

func TestASpanOfOuterMiddlewareIsTheParentUnlessItWouldBreakTheTrace(t *testing.T) {
	f := newFixture(t)
	f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 1, []time.Duration{0}
	f.router.AddMiddleware(func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			ctx, outer := f.provider.Tracer("shop").Start(msg.Context(), "outer")
			defer outer.End()
			msg.SetContext(ctx)
			return h(msg)
		}
	})
	f.open()
	f.start(failing)
	f.Publish("", f.queue, amqp091.Publishing{})

	outer, attempts := f.await(t, trace.SpanKindInternal, 2), f.await(t, trace.SpanKindConsumer, 2)
	assertChild(t, outer[0], attempts[0])
	assertChild(t, attempts[0], attempts[1])
	require.Len(t, attempts[1].Links(), 2)
	assert.Equal(t, outer[1].SpanContext(), attempts[1].Links()[1].SpanContext)
}

func TestAShutdownEndsTheSpanWithoutAnError(t *testing.T) {
	f := newFixture(t)
	f.settings.DrainTimeout = time.Millisecond
	f.open()
	running := make(chan struct{})
	f.start(func(msg *message.Message) ([]*message.Message, error) {
		close(running)
		<-msg.Context().Done()
		return nil, msg.Context().Err()
	})
	f.Publish("", f.queue, amqp091.Publishing{})
	testbroker.Receive(t, running)
	require.NoError(t, f.router.Close())

	attempt := f.await(t, trace.SpanKindConsumer, 1)[0]
	assert.Equal(t, "interrupted", attributesOf(attempt)["spillway.outcome"])
	assert.Equal(t, codes.Unset, attempt.Status().Code)
}

func TestAnotherPubSubsMessageIsParkedWithItsTrace(t *testing.T) {
	f := newFixture(t)
	f.open()
	pubSub := gochannel.NewGoChannel(gochannel.Config{}, nil)
	f.subscriber = pubSub
	f.start(failing)
	require.NoError(t, pubSub.Publish(f.queue, message.NewMessage("order-7", nil)))

	first := f.await(t, trace.SpanKindConsumer, 2)[0]
	assert.Equal(t, traceparentOf(first), f.Take(f.errorQueue, 1)[0].Headers["traceparent"])
	assert.Subset(t, attributesOf(first), map[string]any{"messaging.system": "watermill", "messaging.destination.name": f.queue})
}
