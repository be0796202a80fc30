package broker

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/text"
)

// maxShortString is the most bytes that AMQP allows in a name, a routing key or a property.
const maxShortString = 255

// checkEncoding refuses what AMQP cannot encode. The client would notice halfway through a frame, and drop the connection.
func checkEncoding(to Target, msg amqp.Publishing) error {
	for _, field := range [...]struct{ name, value string }{
		{"exchange", to.Exchange}, {"routing key", to.RoutingKey},
		{"content type", msg.ContentType}, {"content encoding", msg.ContentEncoding},
		{"correlation ID", msg.CorrelationId}, {"reply-to", msg.ReplyTo}, {"expiration", msg.Expiration},
		{"message ID", msg.MessageId}, {"type", msg.Type}, {"user ID", msg.UserId}, {"app ID", msg.AppId},
	} {
		if len(field.value) > maxShortString {
			return fmt.Errorf("its %s is longer than %d bytes", field.name, maxShortString)
		}
	}
	if err := checkNames(msg.Headers); err != nil {
		return err
	}
	return msg.Headers.Validate()
}

func checkNames(value any) error {
	switch nested := value.(type) {
	case amqp.Table:
		for name, item := range nested {
			if len(name) > maxShortString {
				return fmt.Errorf("the name of its header %q is longer than %d bytes", text.Cut(name, 40), maxShortString)
			}
			if err := checkNames(item); err != nil {
				return err
			}
		}
	case []any:
		for _, item := range nested {
			if err := checkNames(item); err != nil {
				return err
			}
		}
	}
	return nil
}
