package preset

import (
	"bytes"
	"errors"
	"fmt"
	"maps"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/recoverer"
)

type stockMarshaler struct {
	amqp.Marshaler
	source *source
}

func (m stockMarshaler) Unmarshal(raw amqp091.Delivery) (*message.Message, error) {
	// Watermill's subscriber reads this from a closed Go channel. Nacking it fails, and that makes it subscribe again.
	if raw.Acknowledger == nil && raw.Headers == nil && raw.Body == nil {
		return nil, errors.New("the consumer was cancelled, or its channel closed")
	}
	d := m.source.newDelivery(&raw)
	d.state.Stopping = d.channel.ended
	msg, err := d.decode()
	if err == nil {
		d.sendWith(msg)
	}
	return msg, err
}

func (s *source) newDelivery(raw *amqp091.Delivery) *delivery {
	return &delivery{preset: s.preset, source: s, raw: raw, channel: s.preset.stateOf(raw.Acknowledger)}
}

// decode returns the delivery's message or, if it has a fault, a stand-in that takes it to the middleware.
func (d *delivery) decode() (*message.Message, error) {
	if d.fault == nil {
		msg, err := unmarshal(d.source.config.Marshaler, d.raw, keepTypes)
		if err != nil && hasTypedHeaders(d.raw) {
			msg, err = unmarshal(d.source.config.Marshaler, d.raw, asText)
		}
		if err == nil {
			d.admit(msg)
			return msg, nil
		}
		d.fault = flow.Fault{Kind: recoverer.Undecodable, Err: fmt.Errorf("cannot decode the message: %w", err)}
	}
	return d.standIn()
}

func keepTypes(value any) any { return value }
func asText(value any) any    { return wire.Text(value) }

func hasTypedHeaders(raw *amqp091.Delivery) bool {
	for _, value := range raw.Headers {
		if _, isText := value.(string); !isText {
			return true
		}
	}
	return false
}

// unmarshal shows the marshaler a copy of the delivery, without the marks that a retry has left on it.
func unmarshal(marshaler amqp.Marshaler, raw *amqp091.Delivery, convert func(any) any) (msg *message.Message, err error) {
	view := wire.Restore(*raw)
	view.Body = bytes.Clone(raw.Body)
	view.Headers = make(amqp091.Table, len(raw.Headers))
	returning := wire.IsReturning(raw.Headers)
	for name, value := range raw.Headers {
		// Passed on as text, CC or BCC would close the publisher's channel.
		if name != "CC" && name != "BCC" && (!returning || !isBookkeeping(name)) {
			view.Headers[name] = convert(value)
		}
	}

	err = guard.Catch(func() (err error) {
		if msg, err = marshaler.Unmarshal(view); err == nil && msg == nil {
			return errors.New("the marshaler returned no message")
		}
		return err
	})
	return msg, err
}

func isBookkeeping(name string) bool { return header.IsBookkeeping(name) || header.IsBrokers(name) }

// withoutBookkeeping keeps a delivery's counts and failures out of a message that a handler has built from it.
func withoutBookkeeping(produced *message.Message, raw *amqp091.Delivery) {
	maps.DeleteFunc(produced.Metadata, func(name, value string) bool {
		delivered, ok := raw.Headers[name]
		return ok && isBookkeeping(name) && wire.Text(delivered) == value
	})
}
