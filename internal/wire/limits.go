package wire

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/text"
)

const (
	// safeFrame is RabbitMQ's default frame, less the room that the broker's own headers may take.
	safeFrame = 128<<10 - spare
	// maxBody is the highest max_message_size that RabbitMQ allows.
	maxBody = 512 << 20
)

// CheckLimits returns why no broker could carry a message with this metadata as its headers and this body, or nil.
func CheckLimits(metadata map[string]string, body []byte) error {
	size := FrameSize(amqp.Publishing{})
	for name, value := range metadata {
		size += fieldSize(name, value)
		switch {
		case len(name) > maxHeaderName:
			return fmt.Errorf("its metadata key %q is longer than %d bytes", text.Cut(name, 40), maxHeaderName)
		case name == "CC" || name == "BCC":
			return fmt.Errorf("its metadata has the key %q, under which RabbitMQ takes only a list of routing keys", name)
		}
	}
	switch {
	case len(metadata) > maxHeaders:
		return fmt.Errorf("its metadata has %d keys, and the limit is %d", len(metadata), maxHeaders)
	case size > safeFrame:
		return fmt.Errorf("its metadata takes %d bytes, and the limit is %d", size, safeFrame)
	case len(body) > maxBody:
		return fmt.Errorf("its payload has %d bytes, and the limit is %d", len(body), maxBody)
	}
	return nil
}
