package errorqueue

import (
	"cmp"
	"net/url"
	"path"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
)

const (
	kindPoisoned = "poisoned"
	kindExternal = "external"
)

// parker is a library that parks messages under headers of its own.
type parker struct {
	// mark is a header that it always writes.
	mark string
	// prefixes are the starts of the names of all headers that tell of the failure.
	prefixes []string
	read     func(text func(name string) string) header.Failure
}

var parkers = []parker{
	{ // Watermill's PoisonQueue
		mark:     "reason_poisoned",
		prefixes: []string{"reason_poisoned", "topic_poisoned", "handler_poisoned", "subscriber_poisoned"},
		read: func(text func(string) string) header.Failure {
			return header.Failure{Kind: kindPoisoned, Error: text("reason_poisoned"), Topic: text("topic_poisoned"), Handler: text("handler_poisoned")}
		},
	},
	{ // MassTransit
		mark:     "MT-Fault-Message",
		prefixes: []string{"MT-Fault-", "MT-Reason"},
		read: func(text func(string) string) header.Failure {
			return header.Failure{
				Kind: kindExternal, Error: text("MT-Fault-Message"), Stack: text("MT-Fault-StackTrace"),
				Queue: queueOfAddress(text("MT-Fault-InputAddress")), Handler: text("MT-Fault-ConsumerType"), LastAt: header.Time(text("MT-Fault-Timestamp")),
			}
		},
	},
	{ // NServiceBus
		mark:     "NServiceBus.FailedQ",
		prefixes: []string{"NServiceBus.ExceptionInfo.", "NServiceBus.FailedQ", "NServiceBus.TimeOfFailure"},
		read: func(text func(string) string) header.Failure {
			// A colon and the microseconds follow, and the zone is always UTC.
			when := text("NServiceBus.TimeOfFailure")
			at, _ := time.Parse(time.DateTime, when[:min(len(when), len(time.DateTime))])
			return header.Failure{
				Kind: kindExternal, Error: text("NServiceBus.ExceptionInfo.Message"), Stack: text("NServiceBus.ExceptionInfo.StackTrace"),
				Queue: text("NServiceBus.FailedQ"), LastAt: at,
			}
		},
	},
	{ // Rebus
		mark:     "rbs2-error-details",
		prefixes: []string{"rbs2-error-details", "rbs2-source-queue"},
		read: func(text func(string) string) header.Failure {
			return header.Failure{Kind: kindExternal, Error: text("rbs2-error-details"), Queue: text("rbs2-source-queue")}
		},
	},
}

// queueOfAddress reads an address such as rabbitmq://host/vhost/orders?durable=true.
func queueOfAddress(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	_, queue := path.Split(cmp.Or(parsed.Path, parsed.Opaque))
	return queue
}

// readSpring reads what Spring AMQP's republish recoverer and its imitators write.
func readSpring(headers amqp.Table) header.Failure {
	text := func(name string) string { return header.String(headers[name]) }
	failure := header.Failure{Kind: kindExternal, Stack: text(header.Stacktrace)}
	// An exception may have no message. Its stack still starts with its class.
	class, _, _ := strings.Cut(failure.Stack, "\n")
	failure.Error = cmp.Or(text(header.ExceptionMessage), text(header.Exception), strings.TrimSpace(class))
	// Spring records a route, which names a queue only on the default exchange.
	if _, recorded := headers[header.OriginalExchange]; recorded && text(header.OriginalExchange) == "" {
		failure.Queue = cmp.Or(text(header.OriginalRoutingKey), text(header.OriginalRK))
	}
	return failure
}
