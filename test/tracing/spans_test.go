package tracing

import (
	"errors"
	"os/exec"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/spillwaytest"
	"github.com/spillway/spillway/tracing"
)

func runInKit(t *testing.T, handler message.HandlerFunc, uuid string, options ...preset.Option) spillwaytest.Result {
	t.Helper()
	result, err := spillwaytest.Kit{Settings: preset.DefaultSettings(), Options: options, Handler: "charge"}.Run(handler, message.NewMessage(uuid, nil))
	require.NoError(t, err)
	return result
}

func TestEveryCallHasASpanWithWhatFollowedIt(t *testing.T) {
	s := newSpans()
	script := []error{middleware.Unavailable(errDown), errDown, middleware.Requeue(errDown), middleware.Discard(errDown)}
	var seen []trace.SpanContext
	runInKit(t, func(msg *message.Message) ([]*message.Message, error) {
		seen = append(seen, trace.SpanContextFromContext(msg.Context()))
		return nil, script[len(seen)-1]
	}, "order-7", s.option(), preset.ForHandler("charge", preset.DefaultSettings().Policy))

	attempts := s.await(t, trace.SpanKindConsumer, 4)
	assert.Equal(t, []any{"paused", "retried", "requeued", "discarded"}, each(attempts, "spillway.outcome"))
	assert.Equal(t, []any{nil, 1.0, 1.0, nil}, each(attempts, "spillway.wait"))
	for i, attempt := range attempts {
		assert.Equal(t, attempt.SpanContext(), seen[i])
	}
}

func TestAnUndecodableMessageHasASpan(t *testing.T) {
	s := newSpans()
	runInKit(t, receipt, "order-7", s.option(), preset.WithOrderBy(func(*message.Message) string { panic("no customer") }))
	assert.Subset(t, attributesOf(s.await(t, trace.SpanKindConsumer, 1)[0]), map[string]any{"spillway.outcome": "rejected", "spillway.kind": "undecodable"})
}

func TestAPanicsSpanHasItsStack(t *testing.T) {
	s := newSpans()
	runInKit(t, func(*message.Message) ([]*message.Message, error) { panic("a bug") }, "order-7", s.option())
	attempt := s.await(t, trace.SpanKindConsumer, 3)[0]
	assert.Equal(t, "panic: a bug", attempt.Status().Description)
	assert.Contains(t, attempt.Events()[0].Attributes[2].Value.AsString(), t.Name())
}

func TestUntrustedTextIsShortAndValid(t *testing.T) {
	s, hostile := newSpans(), "\xff\n"+strings.Repeat("x", 50_000)
	runInKit(t, func(*message.Message) ([]*message.Message, error) { return nil, errors.New(hostile) }, hostile, s.option())
	attempt := s.await(t, trace.SpanKindConsumer, 3)[0]
	texts := []string{attempt.Status().Description}
	for _, attribute := range append(attempt.Attributes(), attempt.Events()[0].Attributes...) {
		texts = append(texts, attribute.Value.AsString())
	}
	for _, text := range texts {
		assert.True(t, utf8.ValidString(text) && len(text) < 2000 && !strings.Contains(text, "\n"), "%.40q", text)
	}
}

func TestAnOutputKeepsTheSpanThatItsHandlerGaveIt(t *testing.T) {
	s := newSpans()
	result := runInKit(t, func(msg *message.Message) ([]*message.Message, error) {
		ctx, own := s.provider.Tracer("shop").Start(msg.Context(), "render")
		defer own.End()
		return []*message.Message{message.NewMessageWithContext(ctx, "receipt-7", nil), {UUID: "no metadata"}}, nil
	}, "order-7", s.option())
	assert.Equal(t, traceparentOf(s.await(t, trace.SpanKindInternal, 1)[0]), result.Outputs[0].Metadata["traceparent"])
	assert.Equal(t, traceparentOf(s.await(t, trace.SpanKindConsumer, 1)[0]), result.Outputs[1].Metadata["traceparent"])
}

func TestTheDecisionNotToSampleTravelsOn(t *testing.T) {
	s := newSpans(sdktrace.WithSampler(sdktrace.NeverSample()))
	assert.Regexp(t, "^00-.*-00$", runInKit(t, receipt, "order-7", s.option()).Outputs[0].Metadata["traceparent"])
}

func TestWithoutAnSDKNoHeaderIsAdded(t *testing.T) {
	for _, provider := range []trace.TracerProvider{nil, noop.NewTracerProvider()} {
		assert.Empty(t, runInKit(t, receipt, "order-7", tracing.WithProvider(provider)).Outputs[0].Metadata)
	}
}

func TestTracingIsRefusedForOneHandler(t *testing.T) {
	settings := preset.DefaultSettings()
	kit := spillwaytest.Kit{Settings: settings, Options: []preset.Option{preset.ForHandler("charge", settings.Policy, newSpans().option())}}
	_, err := kit.Run(receipt, message.NewMessage("order-7", nil))
	assert.ErrorContains(t, err, "tracing is not for one handler")
}

func TestOnlyPackageTracingImportsOpenTelemetryAndNotItsSDK(t *testing.T) {
	imports := func(packages ...string) string {
		list := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps"}, packages...)...)
		list.Dir = "../.."
		out, err := list.Output()
		require.NoError(t, err)
		return string(out)
	}
	assert.NotContains(t, imports("./preset", "./presetv3", "./spillwaytest"), "opentelemetry")
	assert.NotRegexp(t, "opentelemetry.*sdk", imports("./tracing"))
}
