package wire

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
)

// StartsAtEnd reports whether a consumer with these arguments starts wherever a stream ends just then.
// Starting so again after an outage would skip what has arrived meanwhile.
func StartsAtEnd(arguments amqp.Table) bool {
	offset, given := arguments[header.StreamOffset]
	name, _ := offset.(string)
	return !given || name == "next" || name == "last"
}
