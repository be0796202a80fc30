package wire_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/wire"
)

// These headers are a stored format, and never change.
func TestForwardedCopiesAndMarkersStayAsReleased(t *testing.T) {
	copied := wire.Forward(&amqp.Delivery{
		Exchange: "events", RoutingKey: "paid", Priority: 7, Expiration: "60000", UserId: "till", DeliveryMode: amqp.Transient,
		Headers: amqp.Table{"account": "A", "CC": []any{"audit"}, "x-delivery-count": int64(2)},
	}, 128<<10)
	assert.Equal(t, amqp.Publishing{DeliveryMode: amqp.Persistent, Headers: amqp.Table{
		"account": "A",
		"spillway-forwarded": amqp.Table{
			"exchange": "events", "routing-key": "paid", "priority": int32(7), "expiration": "60000", "user-id": "till",
			"delivery-mode": int32(1), "headers": amqp.Table{"CC": []any{"audit"}},
		},
	}}, copied)
	assert.Equal(t, amqp.Table{"spillway-marker": "token"}, wire.Marker("token").Headers)
}
