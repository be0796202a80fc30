package tracing

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/text"
)

// Spillway's own attributes, for what the conventions have no name for.
const (
	handlerKey     attribute.Key = "spillway.handler"
	attemptKey     attribute.Key = "spillway.attempt"
	outcomeKey     attribute.Key = "spillway.outcome"
	kindKey        attribute.Key = "spillway.kind"
	destinationKey attribute.Key = "spillway.destination"
	waitKey        attribute.Key = "spillway.wait"
)

// The longest values, in bytes.
const (
	maxLine  = 1 << 10
	maxStack = 16 << 10
)

// line makes a producer's text safe. One string that is not UTF-8 would cost an OTLP exporter its whole batch.
func line(s string) string { return text.Line(s, maxLine) }

func withText(attributes []attribute.KeyValue, key attribute.Key, value string) []attribute.KeyValue {
	if value == "" {
		return attributes
	}
	return append(attributes, key.String(line(value)))
}

// withRoute names the destination as the conventions for RabbitMQ do: exchange, routing key and queue, as far as they say anything.
func withRoute(attributes []attribute.KeyValue, exchange, routingKey, queue string) []attribute.KeyValue {
	if queue == routingKey {
		queue = ""
	}
	parts := slices.DeleteFunc([]string{exchange, routingKey, queue}, func(part string) bool { return part == "" })
	name := cmp.Or(strings.Join(parts, ":"), "amq.default")
	attributes = append(attributes, semconv.MessagingSystemRabbitMQ, semconv.MessagingDestinationName(line(name)))
	return withText(attributes, semconv.MessagingRabbitMQDestinationRoutingKeyKey, routingKey)
}

// serverAttributes names a cluster by the list of its nodes, since a service's connections may each be to another.
func serverAttributes(nodes []string) []attribute.KeyValue {
	if len(nodes) != 1 {
		return withText(nil, semconv.ServerAddressKey, strings.Join(nodes, ","))
	}
	host, digits, _ := net.SplitHostPort(nodes[0])
	port, _ := strconv.Atoi(digits)
	return []attribute.KeyValue{semconv.ServerAddress(line(host)), semconv.ServerPort(port)}
}

func fail(span trace.Span, errorType string, err error) {
	span.SetStatus(codes.Error, guard.Loggable(err).Error())
	span.SetAttributes(semconv.ErrorTypeKey.String(errorType))
	recordException(span, err)
}

// recordException is Span.RecordError with a safe text, and a panic's own stack.
func recordException(span trace.Span, err error) {
	reason, stack := guard.Describe(err)
	attributes := []attribute.KeyValue{semconv.ExceptionType(causeType(err)), semconv.ExceptionMessage(line(reason))}
	if stack != "" {
		attributes = append(attributes, semconv.ExceptionStacktrace(text.Block(stack, maxStack)))
	}
	span.AddEvent(semconv.ExceptionEventName, trace.WithAttributes(attributes...))
}

// causeType returns the Go type of the innermost error, since those around it only add words or a mark.
func causeType(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Sprintf("%T", err)
}
