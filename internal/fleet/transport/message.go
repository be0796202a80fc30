package transport

import (
	"encoding/json"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/text"
)

// MaxSize is the most bytes that the body of a fleet's message may have.
const MaxSize = 1 << 20

// Message is something that a fleet stores or sends. It travels as JSON, to which a later release may add fields.
type Message interface {
	// Type names the message and the version of its format. It is the AMQP property of that name.
	Type() string
}

// Encode returns m as it is published.
func Encode(m Message) (amqp.Publishing, error) {
	body, err := json.Marshal(m)
	if err == nil {
		err = checkSize(m, body)
	}
	// An inbox is transient, so only the streams write anything to disk.
	return amqp.Publishing{Type: m.Type(), ContentType: "application/json", DeliveryMode: amqp.Persistent, Body: body}, err
}

// Decode fills in the message that into points to. If that has a Validate method, it is called.
func Decode(d amqp.Delivery, into Message) error {
	if d.Type != into.Type() {
		return fmt.Errorf("a message of type %q came in place of %s", text.Cut(d.Type, 60), into.Type())
	}
	if err := checkSize(into, d.Body); err != nil {
		return err
	}
	err := json.Unmarshal(d.Body, into)
	if checked, ok := into.(interface{ Validate() error }); ok && err == nil {
		err = checked.Validate()
	}
	if err != nil {
		return fmt.Errorf("a message of type %s is malformed: %s", into.Type(), text.Line(err.Error(), 200))
	}
	return nil
}

func checkSize(m Message, body []byte) error {
	if len(body) > MaxSize {
		return fmt.Errorf("a message of type %s has %d bytes, and the limit is %d", m.Type(), len(body), MaxSize)
	}
	return nil
}
