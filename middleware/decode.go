package middleware

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/recoverer"
)

// DecodeJSON decodes the payload of msg into v, and returns a permanent error if it cannot.
// Unlike a [Classifier] on JSON errors, it cannot mistake another service's bad reply for a bad message.
// For another format, wrap the decoder's error in [Permanent].
func DecodeJSON(msg *message.Message, v any) error {
	return undecodable(json.Unmarshal(msg.Payload, v))
}

// CommandEventMarshaler is Watermill's cqrs.CommandEventMarshaler, spelt
// out so that programs without CQRS do not link its dependencies.
type CommandEventMarshaler interface {
	Marshal(v any) (*message.Message, error)
	Unmarshal(msg *message.Message, v any) error
	Name(v any) string
	NameFromMessage(msg *message.Message) string
}

// CQRSMarshaler returns a marshaler like m, for which a command or event that does not decode is a permanent error.
// So is a message with no name, which Watermill's processors would ack as one that is meant for another handler.
// A handler of other messages that wants to know their names should therefore ask m.
func CQRSMarshaler(m CommandEventMarshaler) CommandEventMarshaler { return cqrsMarshaler{m} }

type cqrsMarshaler struct{ CommandEventMarshaler }

func (m cqrsMarshaler) Unmarshal(msg *message.Message, v any) error {
	return undecodable(m.CommandEventMarshaler.Unmarshal(msg, v))
}

var errNoName = errors.New("the message names no command or event")

func (m cqrsMarshaler) NameFromMessage(msg *message.Message) string {
	name := m.CommandEventMarshaler.NameFromMessage(msg)
	if name == "" {
		attempt.FailCall(msg, Permanent(flow.Fault{Kind: recoverer.Undecodable, Err: errNoName}))
	}
	return name
}

func undecodable(err error) error {
	if err == nil {
		return nil
	}
	return Permanent(flow.Fault{Kind: recoverer.Undecodable, Err: fmt.Errorf("cannot decode the payload: %w", err)})
}
