package wire

import (
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
)

// Death is the broker's record of dead-lettering a message from one queue.
type Death struct {
	Queue, Reason        string
	Exchange, RoutingKey string
	Time                 time.Time
}

// Deaths reads the x-death header, latest first. It skips malformed entries.
func Deaths(headers amqp.Table) []Death {
	entries, _ := headers[header.Death].([]any)
	var deaths []Death
	for _, entry := range entries {
		fields, _ := entry.(amqp.Table)
		death := Death{
			Queue:    header.String(fields["queue"]),
			Reason:   header.String(fields["reason"]),
			Exchange: header.String(fields["exchange"]),
			Time:     header.Time(fields["time"]),
		}
		if keys, _ := fields["routing-keys"].([]any); len(keys) > 0 {
			death.RoutingKey = header.String(keys[0])
		}
		if death.Queue != "" {
			deaths = append(deaths, death)
		}
	}
	return deaths
}

// OriginalRoute returns where d was first published. It may come from headers
// that a producer wrote, so it is never used to choose an exchange or a queue.
func OriginalRoute(d amqp.Delivery) (exchange, routingKey string) {
	if exchange, ok := d.Headers[header.OriginalExchange].(string); ok {
		for _, name := range []string{header.OriginalRoutingKey, header.OriginalRK} {
			if key, ok := d.Headers[name].(string); ok {
				return exchange, key
			}
		}
	}
	exchange, routingKey = d.Exchange, d.RoutingKey
	for _, death := range Deaths(d.Headers) {
		exchange, routingKey = death.Exchange, death.RoutingKey
		if death.Queue == header.String(d.Headers[header.FirstDeathQueue]) {
			break
		}
	}
	return exchange, routingKey
}

// ParkedFailure returns what a message in a parking queue records of its failure.
//
// Spillway's copies never carry x-death. So where there is one, the broker moved
// the message last, and its word outranks any spillway header that the message brought along.
func ParkedFailure(headers amqp.Table) header.Failure {
	deaths := Deaths(headers)
	if len(deaths) == 0 {
		return header.ReadFailure(headers)
	}
	latest := deaths[0]
	return header.Failure{
		Queue:   latest.Queue,
		Kind:    "dead-lettered",
		Error:   "dead-lettered by the broker: " + latest.Reason,
		FirstAt: latest.Time,
		LastAt:  latest.Time,
	}
}

// RoutingKey returns the key under which d first reached its work queue.
// It differs from d's own if a copy has since come back under one of the given names.
func RoutingKey(d *amqp.Delivery, queues ...string) string {
	_, copied := d.Headers[header.Format]
	if !copied || !slices.Contains(queues, d.RoutingKey) {
		return d.RoutingKey
	}
	if _, key := OriginalRoute(*d); len(key) <= maxHeaderName {
		return key
	}
	return d.RoutingKey
}
