package pipeline

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
)

// Trace keeps what follows from a delivery in the trace of its attempts.
type Trace struct {
	// Headers go on every copy of a message that came with no trace of its own. An empty value removes the header.
	Headers map[string]string
	// Adopt makes a message a child of the latest attempt, unless it has a span already.
	Adopt func(*message.Message)
}

// TraceFrom returns the Trace of the delivery that a context under the middleware belongs to, or nil.
func TraceFrom(ctx context.Context) *Trace {
	if _, d := deliveryIn(ctx); d != nil {
		return d.Trace.Load()
	}
	return nil
}

// withTraceHeaders returns an edit that also writes the trace's headers. The given one may be nil.
func (d *Delivery) withTraceHeaders(edit func(amqp.Table)) func(amqp.Table) {
	trace := d.Trace.Load()
	if trace == nil {
		return edit
	}
	return func(headers amqp.Table) {
		for name, value := range trace.Headers {
			if headers[name] = value; value == "" {
				delete(headers, name)
			}
		}
		if edit != nil {
			edit(headers)
		}
	}
}
