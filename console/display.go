package console

import (
	"bytes"
	"encoding/json"
	"maps"
	"strings"

	"github.com/spillway/spillway/codec"
	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/readable"
)

// display returns what viewers may see of a message, and uses the original up.
func display(original errorqueue.Message, config Config) message {
	// These have sections of their own. A hook that redacts an error should not have to know where else it is written.
	readable.RemoveSections(original.Delivery.Headers, original.Error, original.Stack, original.History.Count > 0)

	var m message
	switch body := config.Codecs.Decode(original.Delivery); {
	case len(body.Steps) == 0:
		if m = redact(original, config.Display); body.Err != nil && !m.Altered {
			m.NotDecoded = body.Err.Error()
		}
	case config.Display != nil && config.Codecs == nil:
		// Such a hook may decode the body itself, and redact only what it has decoded.
		if m = redact(original, config.Display); !m.Altered {
			m = redactDecoded(original, body, config.Display)
		}
	default:
		m = redactDecoded(original, body, config.Display)
	}
	m.ID, m.Properties, m.BodyBytes = original.ID, readable.Properties(m.Delivery), len(m.Delivery.Body)
	m.Delivery.Body = readable.Start(m.Delivery.Body, maxBody)
	return m
}

// redactDecoded hands the hook a message whose properties describe the decoded body.
func redactDecoded(original errorqueue.Message, body codec.Body, hook func(*errorqueue.Message)) message {
	decoded := original
	decoded.Delivery.Body, decoded.Delivery.ContentEncoding = body.Text, ""
	if hook != nil && json.Valid(body.Text) {
		decoded.Delivery.ContentType = "application/json"
	}
	m := redact(decoded, hook)
	m.Delivery.ContentType, m.Delivery.ContentEncoding = original.Delivery.ContentType, original.Delivery.ContentEncoding
	m.Decoding = strings.Join(body.Steps, ", ")
	if !m.Altered && max(len(body.Text), len(original.Delivery.Body)) <= maxEditable {
		m.encoded = original.Delivery.Body
	}
	return m
}

func redact(original errorqueue.Message, hook func(*errorqueue.Message)) message {
	if hook == nil {
		return message{Message: original}
	}
	shown := original
	shown.Delivery.Body, shown.Delivery.Headers = bytes.Clone(original.Delivery.Body), maps.Clone(original.Delivery.Headers)
	// A panic's value may quote the body, so it is not shown.
	if guard.Catch(func() error { hook(&shown); return nil }) != nil {
		return message{Altered: true, Message: errorqueue.Message{
			Origin: original.Origin, LastFailedAt: original.LastFailedAt,
			Error: "This message is hidden, because the console's Display function panicked on it.",
		}}
	}
	return message{Message: shown, Altered: !bytes.Equal(shown.Delivery.Body, original.Delivery.Body)}
}
