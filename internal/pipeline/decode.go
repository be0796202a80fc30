package pipeline

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/recoverer"
)

// Decode sets d.Message. If d has a fault, or gets one here, that is an empty stand-in which takes it to the middleware.
func (d *Delivery) Decode(marshaler amqp.Marshaler) {
	if d.Fault == nil {
		msg, err := unmarshal(marshaler, &d.Raw, false)
		if err != nil && hasTypedHeaders(&d.Raw) {
			msg, err = unmarshal(marshaler, &d.Raw, true)
		}
		if err == nil {
			d.Message = msg
			d.hideHoldMark()
			return
		}
		d.Fault = flow.Fault{Kind: recoverer.Undecodable, Err: fmt.Errorf("cannot decode the message: %w", err)}
	}
	d.Message = message.NewMessage(wire.Text(d.Raw.Headers[amqp.DefaultMessageUUIDHeaderKey]), nil)
}

// hideHoldMark keeps a message that the handler builds from this one's metadata from passing for the culprit.
func (d *Delivery) hideHoldMark() {
	if queue, marked := d.Message.Metadata[header.HeldIn]; marked && d.Queue != nil && queue == d.Queue.Queue {
		for _, name := range []string{header.HeldIn, header.HeldKey, header.Hold} {
			delete(d.Message.Metadata, name)
		}
	}
}

// Key returns the key by which a decoded message is ordered. If that cannot be found it gets a fault, since handling it could break the order.
func (d *Delivery) Key(orderBy func(*message.Message) string, marshaler amqp.Marshaler) (key string) {
	if d.Fault != nil {
		// The headers of a message that cannot be decoded may still tell its key.
		raw := message.NewMessage(d.Message.UUID, nil)
		d.fillIn(raw)
		_ = guard.Catch(func() error { key = orderBy(raw); return nil })
		return key
	}
	if err := guard.Catch(func() error { key = orderBy(d.Message); return nil }); err != nil {
		d.Fault = flow.Fault{Kind: recoverer.Undecodable, Err: fmt.Errorf("cannot find the message's key: %w", err)}
		d.Decode(marshaler)
	}
	return key
}

// NoMiddleware returns the error for a stand-in that has not reached the middleware.
func (d *Delivery) NoMiddleware() error {
	return guard.Loggable(fmt.Errorf("%w; it cannot be parked, because its handler lacks Preset.Middleware", d.Fault))
}

// fillIn gives a stand-in that has reached the middleware its raw content, for recoverers and observers.
func (d *Delivery) fillIn(msg *message.Message) {
	msg.Payload = bytes.Clone(d.Raw.Body)
	for name, value := range d.Raw.Headers {
		msg.Metadata.Set(name, wire.Text(value))
	}
}

// recoverFault parks a message that no handler can take.
func (d *Delivery) recoverFault() attempt.Event {
	s, recovery := &d.state, d.handler.recovery
	var fault flow.Fault
	if errors.As(d.Fault, &fault) && fault.Kind == recoverer.Crash {
		// Another recoverer might requeue it, or die of it.
		recovery.Poison = recoverer.Func(Republish)
	}
	s.Attempts++
	s.StartSpan(s.Context(), d.handler.Tracer)
	event := recovery.Recover(s, attempt.NoRetry.On(d.Fault))
	if event.Outcome == recoverer.Requeued && flow.Closed(s.Message.Acked()) {
		event.Outcome, event.Wait = recoverer.Discarded, 0
	}
	return event
}

func hasTypedHeaders(raw *amqp091.Delivery) bool {
	for _, value := range raw.Headers {
		if _, isText := value.(string); !isText {
			return true
		}
	}
	return false
}

// unmarshal shows the marshaler a copy of the delivery, without the marks that a retry has left on it.
func unmarshal(marshaler amqp.Marshaler, raw *amqp091.Delivery, asText bool) (msg *message.Message, err error) {
	view := wire.Restore(*raw)
	view.Body = bytes.Clone(raw.Body)
	// Watermill's own marshaler is known to leave the headers alone.
	if _, readsOnly := marshaler.(amqp.DefaultMarshaler); !readsOnly || asText || hasHiddenHeaders(raw.Headers) {
		view.Headers = visibleHeaders(raw.Headers, asText)
	}
	err = guard.Catch(func() (err error) {
		if msg, err = marshaler.Unmarshal(view); err == nil && msg == nil {
			return errors.New("the marshaler returned no message")
		}
		return err
	})
	return msg, err
}

func hasHiddenHeaders(headers amqp091.Table) bool {
	_, cc := headers["CC"]
	_, bcc := headers["BCC"]
	return cc || bcc || wire.IsReturning(headers)
}

func visibleHeaders(headers amqp091.Table, asText bool) amqp091.Table {
	visible, returning := make(amqp091.Table, len(headers)), wire.IsReturning(headers)
	for name, value := range headers {
		// Passed on as text, CC or BCC would close the publisher's channel.
		if name == "CC" || name == "BCC" || returning && isBookkeeping(name) {
			continue
		}
		if asText {
			value = wire.Text(value)
		}
		visible[name] = value
	}
	return visible
}

func isBookkeeping(name string) bool { return header.IsBookkeeping(name) || header.IsBrokers(name) }
