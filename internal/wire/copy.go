// Package wire turns a delivery into a publishing that is safe to send again, and reads such copies back.
package wire

import (
	"maps"
	"math"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
)

// Copy returns d as a persistent publishing that fits in frames of frameSize bytes.
// Every message that Spillway parks, delays or replays is copied here. If edit is not nil, it changes the copy's headers.
//
// The copy is whole unless some of the message's own headers had to be dropped to make it fit.
func Copy(d amqp.Delivery, frameSize int, edit func(amqp.Table)) (copied amqp.Publishing, whole bool) {
	headers := make(amqp.Table, len(d.Headers)+16)
	maps.Copy(headers, d.Headers)

	exchange, key := OriginalRoute(d)
	headers[header.OriginalExchange] = exchange
	headers[header.OriginalRK] = key
	headers[header.OriginalRoutingKey] = key
	headers[header.Format] = header.FormatVersion

	// RabbitMQ 3 takes a carried x-death for a cycle, and drops the message.
	maps.DeleteFunc(headers, func(name string, _ any) bool { return header.IsBrokers(name) })
	delete(headers, header.Crashes)

	// Left in place, CC and BCC route extra copies, an expiration removes
	// the copy, and another user's ID closes the channel.
	for name, aside := range map[string]string{"CC": header.CC, "BCC": header.BCC} {
		if value, ok := headers[name]; ok {
			headers[aside] = value
			delete(headers, name)
		}
	}
	if d.Expiration != "" {
		headers[header.Expiration] = d.Expiration
	}
	if d.UserId != "" {
		headers[header.UserID] = d.UserId
	}

	delete(headers, header.Priority)
	if edit != nil {
		edit(headers)
	}
	priority := Priority(&d)
	if _, setAside := headers[header.Priority]; setAside {
		priority = 0
	}
	copied = publishing(&d, headers, priority)
	return copied, fit(copied, frameSize)
}

// publishing has the body of d, and those of its properties that are safe to send again.
func publishing(d *amqp.Delivery, headers amqp.Table, priority uint8) amqp.Publishing {
	return amqp.Publishing{
		Headers:         headers,
		ContentType:     d.ContentType,
		ContentEncoding: d.ContentEncoding,
		DeliveryMode:    amqp.Persistent,
		Priority:        priority,
		CorrelationId:   d.CorrelationId,
		ReplyTo:         d.ReplyTo,
		MessageId:       d.MessageId,
		Timestamp:       d.Timestamp,
		Type:            d.Type,
		AppId:           d.AppId,
		Body:            d.Body,
	}
}

// Priority returns the priority that d was first published with.
func Priority(d *amqp.Delivery) uint8 {
	if setAside, ok := d.Headers[header.Priority]; ok && IsReturning(d.Headers) {
		return uint8(min(header.Count(setAside), math.MaxUint8))
	}
	return d.Priority
}

// SetPriorityAside is an edit for Copy, which then waits behind all other messages. The next copy has the priority again.
func SetPriorityAside(headers amqp.Table, of *amqp.Delivery) {
	headers[header.Priority] = strconv.Itoa(int(Priority(of)))
}

// IsReturning reports whether these are the headers of a copy on its way back to a handler: retried, requeued or replayed.
func IsReturning(headers amqp.Table) bool {
	_, copied := headers[header.Format]
	_, parked := headers[header.Kind]
	return copied && !parked
}

// Restore gives a returning copy the route, the expiration and the priority that it was first published with.
func Restore(d amqp.Delivery) amqp.Delivery {
	if IsReturning(d.Headers) {
		d.Exchange, d.RoutingKey = OriginalRoute(d)
		d.Expiration, d.Priority = header.String(d.Headers[header.Expiration]), Priority(&d)
	}
	return d
}

// WasParked reports whether these are the headers of a message that somebody has moved back to its work queue unchanged:
// one that Spillway parked, or one of its copies that the broker dead-lettered from there.
func WasParked(headers amqp.Table, work string) bool {
	if _, copied := headers[header.Format]; !copied {
		return false
	}
	if _, parked := headers[header.Kind]; parked {
		return true
	}
	deaths := Deaths(headers)
	return len(deaths) > 0 && deaths[0].Queue == work
}
