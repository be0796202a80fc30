// Package tracing gives a preset OpenTelemetry spans: one for each attempt, and one for each publish.
// A message stays in one trace through local retry, delayed retry, parking and replay.
//
//	rabbit, err := preset.New(config, settings, logger, tracing.WithProvider(otel.GetTracerProvider()))
//
// Spans follow OpenTelemetry's conventions for messaging. Their context travels in the W3C headers
// traceparent, tracestate and baggage, whatever the global propagator is.
package tracing

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/bridge"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

const (
	scopeName = "github.com/spillway/spillway/tracing"

	traceparent = "traceparent"
	tracestate  = "tracestate"
)

var propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

// WithProvider is an option for preset.New and presetv3.New that turns tracing on, for all handlers and for the
// preset's Publishers. A nil provider turns it off, and a second option replaces the first.
func WithProvider(provider trace.TracerProvider) preset.Option {
	return bridge.WithTracing(func(nodes []string) (attempt.Tracer, middleware.PublishObserver) {
		if provider == nil {
			return nil, nil
		}
		t := tracer{provider.Tracer(scopeName, trace.WithSchemaURL(semconv.SchemaURL)), serverAttributes(nodes)}
		return t.startAttempt, t.startPublish
	}).(preset.Option)
}

type tracer struct {
	trace.Tracer
	// server says where the broker is.
	server []attribute.KeyValue
}

// inject writes the span of ctx into the message, in place of any that it was copied with.
func inject(ctx context.Context, msg *message.Message) {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return
	}
	if msg.Metadata == nil {
		msg.Metadata = message.Metadata{}
	}
	delete(msg.Metadata, tracestate)
	propagator.Inject(ctx, propagation.MapCarrier(msg.Metadata))
}
