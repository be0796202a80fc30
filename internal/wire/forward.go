package wire

import (
	"fmt"
	"maps"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
)

// forwardSpare is left free in the frame for the counts that a quorum queue adds. Nothing is dead-lettered from where a forwarded copy goes.
const forwardSpare = 128

// Forward returns d as a persistent publishing for a partition or a held key's queue, from which [Arrived] gives d back as it is now.
//
// Whatever would expire, refuse, misroute or reorder the copy moves into one header.
func Forward(d *amqp.Delivery, frameSize int) amqp.Publishing {
	headers, aside := make(amqp.Table, len(d.Headers)+1), amqp.Table{}
	for name, value := range d.Headers {
		switch {
		case name == header.DeliveryCount, name == header.AcquiredCount:
		case name == "CC", name == "BCC", name == header.Forwarded, header.IsBrokers(name):
			aside[name] = value
		default:
			headers[name] = value
		}
	}
	original := amqp.Table{"exchange": d.Exchange, "routing-key": d.RoutingKey, "delivery-mode": int32(d.DeliveryMode)}
	if d.Priority != 0 {
		original["priority"] = int32(d.Priority)
	}
	if d.Expiration != "" {
		original["expiration"] = d.Expiration
	}
	if d.UserId != "" {
		original["user-id"] = d.UserId
	}
	if len(aside) > 0 {
		original["headers"] = aside
	}
	headers[header.Forwarded] = original

	copied := publishing(d, headers, 0)
	if FrameSize(copied) > frameSize-forwardSpare || len(headers) > maxHeaders {
		// The room that fit leaves spare takes the header again.
		delete(headers, header.Forwarded)
		delete(original, "headers")
		fit(copied, frameSize)
		original["cut"], headers[header.Forwarded] = true, original
	}
	return copied
}

// Arrived undoes [Forward]. The tag, the redelivered flag and the delivery count stay those of the queue that d came from.
// It is for those queues alone: in a work queue, the header would be a producer's word.
//
// If the message's headers did not all fit in the copy, it returns what is left and an error. No handler should see that message.
func Arrived(d amqp.Delivery) (amqp.Delivery, error) {
	original, ok := d.Headers[header.Forwarded].(amqp.Table)
	if !ok {
		return d, nil
	}
	d.Headers = maps.Clone(d.Headers)
	delete(d.Headers, header.Forwarded)
	aside, _ := original["headers"].(amqp.Table)
	maps.Copy(d.Headers, aside)
	d.Exchange, d.RoutingKey = header.String(original["exchange"]), header.String(original["routing-key"])
	d.Expiration, d.UserId = header.String(original["expiration"]), header.String(original["user-id"])
	d.Priority, d.DeliveryMode = uint8(header.Count(original["priority"])), uint8(header.Count(original["delivery-mode"]))
	if original["cut"] == true {
		return d, fmt.Errorf("its headers left no room to move it in order, and some were dropped: %s", header.String(d.Headers[header.Dropped]))
	}
	return d, nil
}

// Marker returns a message that only marks a place among forwarded copies.
func Marker(token string) amqp.Publishing {
	return amqp.Publishing{Headers: amqp.Table{header.Marker: token}, DeliveryMode: amqp.Persistent}
}

// MarkerToken returns the token of a [Marker], and false for any other message. Ask before [Arrived], so that no producer can pose as a marker.
func MarkerToken(d *amqp.Delivery) (token string, ok bool) {
	if _, forwarded := d.Headers[header.Forwarded]; forwarded {
		return "", false
	}
	token, ok = d.Headers[header.Marker].(string)
	return token, ok
}
