package errorqueue

import (
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/wire"
)

// readFailure works out who parked a message, and believes only what that one writes.
// Other libraries carry along any x-death or spillway-queue from earlier in the message's life.
func readFailure(headers amqp.Table) header.Failure {
	has := func(name string) bool {
		_, ok := headers[name]
		return ok
	}
	text := func(name string) string { return header.String(headers[name]) }
	// Spillway writes one text under both names, and may cut the second shorter.
	sameText := has(header.Exception) && headers[header.ExceptionMessage] != nil &&
		strings.HasPrefix(text(header.Exception), strings.TrimSuffix(text(header.ExceptionMessage), "…"))

	var failure header.Failure
	switch at := slices.IndexFunc(parkers, func(p parker) bool { return has(p.mark) }); {
	case at >= 0 && !has(header.Kind):
		failure = parkers[at].read(text)
	case has(header.ExceptionMessage) && !sameText, (has(header.Exception) || has(header.Stacktrace)) && !has(header.Format):
		failure = readSpring(headers)
	default:
		failure = wire.ParkedFailure(fromRejection(headers))
	}
	failure.FirstAt, failure.LastAt = failure.FirstAt.UTC(), failure.LastAt.UTC()
	return failure
}

// fromRejection returns only the record of a consumer's last rejection, if there is one. The queues in which a
// rejected message only waited, until a TTL or a length limit moved it on, are not where it failed.
func fromRejection(headers amqp.Table) amqp.Table {
	deaths, _ := headers[header.Death].([]any)
	for i := range deaths {
		alone := amqp.Table{header.Death: deaths[i : i+1]}
		if read := wire.Deaths(alone); len(read) == 1 && read[0].Reason != "expired" && read[0].Reason != "maxlen" {
			return alone
		}
	}
	return headers
}

// forgetFailure gives a message the fresh start of one that never failed.
func forgetFailure(headers amqp.Table) {
	header.ResetBudget(headers)
	delete(headers, header.MovedFrom)
	for _, p := range parkers {
		maps.DeleteFunc(headers, func(name string, _ any) bool {
			return slices.ContainsFunc(p.prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		})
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
