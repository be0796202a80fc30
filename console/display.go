package console

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/header"
)

// display returns what viewers may see of a message.
func display(original errorqueue.Message, hook func(*errorqueue.Message)) message {
	m := message{Message: original}
	// These have sections of their own. A hook that redacts an error should not have to know where else it is written.
	m.Delivery.Headers = maps.Clone(original.Delivery.Headers)
	maps.DeleteFunc(m.Delivery.Headers, func(name string, value any) bool {
		switch name {
		case header.Exception, header.ExceptionMessage, header.Stacktrace:
			return original.Error != ""
		case header.HistoryName:
			return original.History.Count > 0
		}
		return original.Error != "" && value == any(original.Error)
	})
	if hook != nil {
		m.Delivery.Body = bytes.Clone(original.Delivery.Body)
		// A panic's value may quote the body, so it is not shown.
		if guard.Catch(func() error { hook(&m.Message); return nil }) != nil {
			m.Message = errorqueue.Message{
				Origin: original.Origin, LastFailedAt: original.LastFailedAt,
				Error: "This message is hidden, because the console's Display function panicked on it.",
			}
			m.Altered = true
		}
		m.Altered = m.Altered || !bytes.Equal(m.Delivery.Body, original.Delivery.Body)
	}
	m.Properties = properties(m.Delivery)
	m.BodyBytes = len(m.Delivery.Body)
	m.Delivery.Body = cutBody(m.Delivery.Body, maxBody)
	return m
}

// cutBody cuts between characters, so that the start of a text is still text.
func cutBody(body []byte, limit int) []byte {
	if len(body) <= limit {
		return body
	}
	end := limit
	for end > limit-utf8.UTFMax && !utf8.RuneStart(body[end]) {
		end--
	}
	return body[:end]
}

func properties(d amqp.Delivery) []pair {
	var priority, timestamp string
	if d.Priority > 0 {
		priority = strconv.Itoa(int(d.Priority))
	}
	if !d.Timestamp.IsZero() {
		timestamp = d.Timestamp.UTC().Format(time.RFC3339)
	}
	var mode string
	switch d.DeliveryMode {
	case amqp.Persistent:
		mode = "persistent"
	case amqp.Transient:
		mode = "transient"
	}
	return slices.DeleteFunc([]pair{
		{"content-type", d.ContentType},
		{"content-encoding", d.ContentEncoding},
		{"delivery-mode", mode},
		{"priority", priority},
		{"correlation-id", d.CorrelationId},
		{"reply-to", d.ReplyTo},
		{"expiration", d.Expiration},
		{"message-id", d.MessageId},
		{"timestamp", timestamp},
		{"type", d.Type},
		{"user-id", d.UserId},
		{"app-id", d.AppId},
	}, func(p pair) bool { return p.Value == "" })
}
