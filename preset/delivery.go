package preset

import (
	"context"
	"maps"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/wire"
)

// DeliveryFromCtx returns the AMQP delivery behind a message: its properties, its headers with their types,
// its route and its redelivered flag. After a retry or a replay, the route is still the first one.
// It takes the message's context, and reports false outside [Preset.Middleware] and for another Pub/Sub's message.
//
// The result has no body, which is the message's payload, and cannot be acked. Do not change values nested in its headers.
func DeliveryFromCtx(ctx context.Context) (amqp091.Delivery, bool) {
	raw := pipeline.RawFrom(ctx)
	if raw == nil {
		return amqp091.Delivery{}, false
	}
	view := wire.Restore(*raw)
	view.Acknowledger, view.Body, view.Headers = nil, nil, maps.Clone(view.Headers)
	return view, true
}
