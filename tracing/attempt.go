package tracing

import (
	"cmp"
	"context"
	"maps"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/recoverer"
)

func (t tracer) startAttempt(ctx context.Context, s *attempt.State) (context.Context, func(attempt.Event)) {
	d := s.Owner.(*pipeline.Delivery)
	headers := propagation.MapCarrier{}
	for _, name := range propagator.Fields() {
		// A marshaler may keep the trace elsewhere than in the headers, or keep the headers from the metadata.
		headers[name] = cmp.Or(header.String(d.Raw.Headers[name]), s.Delivered.Metadata.Get(name))
	}
	var added map[string]string
	if earlier := d.Trace.Load(); earlier != nil {
		added = earlier.Headers
		maps.Copy(headers, added)
	}

	ctx, links := join(ctx, headers)
	source := cmp.Or(d.Queue.Queue, message.SubscribeTopicFromCtx(ctx))
	ctx, span := t.Start(ctx, "process "+line(source),
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithLinks(links...), trace.WithAttributes(t.attemptAttributes(ctx, s, source)...))

	// The first attempt of a message that came with no trace stands in for its publish.
	if len(links) == 0 && span.SpanContext().IsValid() {
		added = map[string]string{tracestate: ""}
		propagation.TraceContext{}.Inject(ctx, propagation.MapCarrier(added))
	}
	d.Trace.Store(&pipeline.Trace{Headers: added, Adopt: func(msg *message.Message) { adopt(ctx, msg) }})
	return ctx, func(event attempt.Event) { endAttempt(span, event) }
}

// join returns ctx with the parent for an attempt's span, and its links, of which there are none if the headers name no trace.
// A span that outer middleware has started stays the parent, unless that would take the message out of its trace.
func join(ctx context.Context, headers propagation.MapCarrier) (context.Context, []trace.Link) {
	ctx = propagation.Baggage{}.Extract(ctx, headers)
	sent := trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), headers))
	if !sent.IsValid() {
		return ctx, nil
	}
	links, outer := []trace.Link{{SpanContext: sent}}, trace.SpanContextFromContext(ctx)
	if outer.TraceID() == sent.TraceID() {
		return ctx, links
	}
	if outer.IsValid() {
		links = append(links, trace.Link{SpanContext: outer})
	}
	return trace.ContextWithRemoteSpanContext(ctx, sent), links
}

// adopt also writes the headers, for a publisher that is not Spillway's.
func adopt(parent context.Context, msg *message.Message) {
	ctx := msg.Context()
	if !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = trace.ContextWithSpan(ctx, trace.SpanFromContext(parent))
		if baggage.FromContext(ctx).Len() == 0 {
			ctx = baggage.ContextWithBaggage(ctx, baggage.FromContext(parent))
		}
		msg.SetContext(ctx)
	}
	inject(ctx, msg)
}

func (t tracer) attemptAttributes(ctx context.Context, s *attempt.State, source string) []attribute.KeyValue {
	attributes := []attribute.KeyValue{
		semconv.MessagingOperationName("process"), semconv.MessagingOperationTypeProcess,
		handlerKey.String(line(s.Handler)), attemptKey.Int(s.Attempts),
	}
	raw := pipeline.RawFrom(ctx)
	if raw == nil { // It is another Pub/Sub's message.
		attributes = append(attributes, semconv.MessagingSystemKey.String("watermill"), semconv.MessagingDestinationName(line(source)))
		return withText(attributes, semconv.MessagingMessageIDKey, s.Delivered.UUID)
	}
	exchange, routingKey := wire.OriginalRoute(*raw)
	attributes = withRoute(attributes, exchange, routingKey, source)
	attributes = append(attributes, t.server...)
	attributes = append(attributes, semconv.MessagingRabbitMQMessageDeliveryTagKey.Int64(int64(raw.DeliveryTag))) //nolint:gosec // It counts from 1.
	attributes = withText(attributes, semconv.MessagingMessageConversationIDKey, raw.CorrelationId)
	return withText(attributes, semconv.MessagingMessageIDKey, cmp.Or(s.Delivered.UUID, raw.MessageId))
}

func endAttempt(span trace.Span, event attempt.Event) {
	defer span.End()
	if !span.IsRecording() {
		return
	}
	attributes := []attribute.KeyValue{outcomeKey.String(string(event.Outcome))}
	attributes = withText(attributes, kindKey, string(event.Kind))
	attributes = withText(attributes, destinationKey, event.Destination)
	if event.Wait > 0 {
		attributes = append(attributes, waitKey.Float64(event.Wait.Seconds()))
	}
	span.SetAttributes(attributes...)

	// A shutdown is no failure.
	if event.Err != nil && event.Outcome != recoverer.Interrupted {
		fail(span, causeType(event.Err), event.Err)
	}
	if event.RecoverErr != nil {
		recordException(span, event.RecoverErr)
	}
}
