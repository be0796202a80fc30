package tracing_test

import (
	"log"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/tracing"
)

func ExampleWithProvider() {
	provider := noop.NewTracerProvider() // Yours comes from the SDK, or from otel.GetTracerProvider.

	config := amqp.NewDurableQueueConfig("amqp://guest:guest@localhost:5672/")
	rabbit, err := preset.New(config, preset.DefaultSettings(), nil, tracing.WithProvider(provider))
	if err != nil {
		log.Fatal(err)
	}
	defer rabbit.Close()
}
