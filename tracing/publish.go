package tracing

import (
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/middleware"
)

func (t tracer) startPublish(event middleware.PublishEvent) func(middleware.PublishResult, error) {
	msg := event.Message
	// A recoverer publishes under the delivery's context, which has no span.
	if attempts := pipeline.TraceFrom(msg.Context()); attempts != nil {
		attempts.Adopt(msg)
	}
	ctx := msg.Context()
	if !trace.SpanContextFromContext(ctx).IsValid() {
		// A message from an outbox has its trace in the metadata alone.
		ctx = propagator.Extract(ctx, propagation.MapCarrier(msg.Metadata))
	}

	attributes := []attribute.KeyValue{semconv.MessagingOperationName("publish"), semconv.MessagingOperationTypeSend}
	attributes = withRoute(attributes, event.Exchange, event.RoutingKey, "")
	attributes = append(attributes, t.server...)
	attributes = withText(attributes, semconv.MessagingMessageIDKey, msg.UUID)
	ctx, span := t.Start(ctx, "publish "+line(event.Topic), trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(attributes...))
	inject(ctx, msg)

	return func(result middleware.PublishResult, err error) {
		if err != nil && span.IsRecording() {
			fail(span, string(result), err)
		}
		span.End()
	}
}
