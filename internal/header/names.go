// Package header names the headers that Spillway writes, and reads and writes their values.
// It knows no AMQP, so that a copy looks the same on any Pub/Sub.
//
// Messages with these headers outlive the release that wrote them: add names, never change one.
package header

import "strings"

// Headers shared with Spring AMQP and with hand-written consumers.
const (
	Exception          = "x-exception"
	ExceptionMessage   = "x-exception-message"
	Stacktrace         = "x-exception-stacktrace"
	OriginalExchange   = "x-original-exchange"
	OriginalRK         = "x-original-rk"
	OriginalRoutingKey = "x-original-routingKey"
	RetryCount         = "x-retry-count"
)

// Spillway's own headers.
const (
	prefix = "spillway-"

	// Format is on every copy, and holds FormatVersion.
	Format = prefix + "format"
	// Kind is on parked copies only, which tells them from copies on their way back to a handler.
	Kind          = prefix + "kind"
	Queue         = prefix + "queue"
	Topic         = prefix + "topic"
	Handler       = prefix + "handler"
	Attempts      = prefix + "attempts"
	FirstFailedAt = prefix + "first-failed-at"
	LastFailedAt  = prefix + "last-failed-at"
	Crashes       = prefix + "crashes"
	// RoundAttempts counts the attempts of a round that a requested wait has interrupted.
	RoundAttempts = prefix + "round-attempts"
	// Requeues counts the failures that were requeued, where they count toward a delivery limit.
	Requeues = prefix + "requeues"
	// ProbedAt is when the message last failed as the probe of an outage.
	ProbedAt = prefix + "probed-at"
	// Priority is that of a probe whose copy has none, so as to get behind every other message.
	Priority = prefix + "priority"
	// MovedFrom names the parking queue whose own consumer failed on the message.
	MovedFrom = prefix + "moved-from"
	// Dropped lists the headers that had to go for the copy to fit in a frame.
	Dropped = prefix + "dropped-headers"

	// HeldIn, HeldKey and Hold are the parts of a [HoldMark].
	HeldIn  = prefix + "held-in"
	HeldKey = prefix + "held-key"
	Hold    = prefix + "hold"
	// Forwarded is on a copy in a partition or in a held key's queue, and has what it takes to undo the move.
	Forwarded = prefix + "forwarded"
	// Marker is on a message that only marks a place in such a queue.
	Marker = prefix + "marker"

	// These hold what would expire, refuse or misroute a copy if it stayed in place.
	Expiration = prefix + "expiration"
	UserID     = prefix + "user-id"
	CC         = prefix + "cc"
	BCC        = prefix + "bcc"
)

// Headers that the broker writes.
const (
	Death           = "x-death"
	FirstDeathQueue = "x-first-death-queue"
	DeliveryCount   = "x-delivery-count"
	AcquiredCount   = "x-acquired-count"
	// StreamOffset is also the consumer's argument that says where to start.
	StreamOffset = "x-stream-offset"
)

// FormatVersion is the version of this set of headers. It is text because Watermill's default
// marshaler refuses any other type, and a replayed message may go to a consumer without Spillway.
const FormatVersion = "1"

// IsBookkeeping reports whether Spillway writes the named header.
func IsBookkeeping(name string) bool {
	switch name {
	case Exception, ExceptionMessage, Stacktrace, OriginalExchange, OriginalRK, OriginalRoutingKey, RetryCount:
		return true
	}
	return strings.HasPrefix(name, prefix)
}

// IsBrokers reports whether the named header is the broker's record of one stay in one queue.
func IsBrokers(name string) bool {
	return name == Death || name == DeliveryCount || name == StreamOffset || name == AcquiredCount ||
		strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}
