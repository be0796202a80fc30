package errorqueue

import (
	"cmp"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/wire"
)

// Headers that Watermill's PoisonQueue writes.
const (
	poisonReason     = "reason_poisoned"
	poisonTopic      = "topic_poisoned"
	poisonHandler    = "handler_poisoned"
	poisonSubscriber = "subscriber_poisoned"
)

const (
	kindPoisoned = "poisoned"
	kindExternal = "external"
)

// readFailure works out who parked a message, and believes only what that one writes.
// Spring and PoisonQueue record no queue, and carry along any x-death or spillway-queue from earlier in its life.
func readFailure(headers amqp.Table) header.Failure {
	has := func(name string) bool {
		_, ok := headers[name]
		return ok
	}
	exception, springs := header.String(headers[header.Exception]), header.String(headers[header.ExceptionMessage])
	// Spillway writes one text under both names, and may cut the second shorter.
	sameText := has(header.Exception) && strings.HasPrefix(exception, strings.TrimSuffix(springs, "…"))

	switch {
	case has(poisonReason) && !has(header.Kind):
		return header.Failure{
			Kind:    kindPoisoned,
			Error:   header.String(headers[poisonReason]),
			Topic:   header.String(headers[poisonTopic]),
			Handler: header.String(headers[poisonHandler]),
		}
	case has(header.ExceptionMessage) && !sameText, has(header.Exception) && !has(header.Format):
		return header.Failure{
			Kind:  kindExternal,
			Error: cmp.Or(springs, exception),
			Stack: header.String(headers[header.Stacktrace]),
		}
	}
	failure := wire.ParkedFailure(headers)
	failure.FirstAt, failure.LastAt = failure.FirstAt.UTC(), failure.LastAt.UTC()
	return failure
}

// forgetFailure gives a message the fresh start of one that never failed.
func forgetFailure(headers amqp.Table) {
	header.ResetBudget(headers)
	for _, name := range []string{header.MovedFrom, poisonReason, poisonTopic, poisonHandler, poisonSubscriber} {
		delete(headers, name)
	}
}

// keepFailure returns the edit that makes a copy of d tell the same failure as d.
// Without it, a copy of a dead-lettered message would lose its origin along with its x-death.
func keepFailure(d amqp.Delivery) func(amqp.Table) {
	return func(headers amqp.Table) {
		if failure := readFailure(d.Headers); readFailure(headers) != failure {
			failure.Write(headers)
		}
	}
}
