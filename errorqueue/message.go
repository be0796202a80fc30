package errorqueue

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/errorqueue/internal/unreadable"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/wire"
)

const (
	watermillUUID = "_watermill_message_uuid"
	idBytes       = 6
)

// Message is a message in the queue. Fields that its headers do not record are zero.
// All but ID come from whoever published it, so escape them before they reach a terminal or a page.
type Message struct {
	// ID is twelve hex digits, derived from the message's content and its failure. It is the same
	// on every look and after an export and import. Messages that are alike in both share it.
	ID string
	// MessageID is the producer's own: Watermill's UUID, or else the message-id property.
	MessageID string

	// Origin is the queue that it failed in, and where Replay sends it.
	Origin string
	// Topic and Handler say which Watermill handler failed.
	Topic, Handler string
	// Kind says why it was parked. Spillway's kinds are "exhausted", "permanent", "panic", "undecodable"
	// and "crash". It is "dead-lettered" for the broker, "poisoned" for Watermill's PoisonQueue,
	// and "external" for Spring AMQP and its imitators, MassTransit, NServiceBus and Rebus.
	Kind string
	// Error is the error's text, and Stack its stack trace.
	Error, Stack string
	// Attempts counts calls of the handler, and Retries the times that it went back through the broker.
	Attempts, Retries int
	// FirstFailedAt and LastFailedAt are in UTC.
	FirstFailedAt, LastFailedAt time.Time
	// History tells of earlier replays.
	History History
	// TraceID is the 32 hex digits of the trace in a valid W3C traceparent header.
	TraceID string
	// UnreadableHeaders names the headers that the Go client cannot decode: of AMQP's type L, with over 8,192 entries,
	// nested over 32 deep, or too large for a frame. Delivery has their bytes in spillway-unreadable-headers, as base64.
	UnreadableHeaders []string

	// Delivery has the body, properties and headers. It cannot be acknowledged.
	Delivery amqp.Delivery
}

func readMessage(d amqp.Delivery) Message {
	d.Acknowledger = nil
	failure := readFailure(d.Headers)
	id, _ := identify(d, failure)
	return Message{
		ID:                id,
		MessageID:         producersID(d),
		Origin:            failure.Queue,
		Topic:             failure.Topic,
		Handler:           failure.Handler,
		Kind:              failure.Kind,
		Error:             failure.Error,
		Stack:             failure.Stack,
		Attempts:          failure.Attempts,
		Retries:           header.Count(d.Headers[header.RetryCount]),
		FirstFailedAt:     failure.FirstAt,
		LastFailedAt:      failure.LastAt,
		History:           readHistory(d.Headers),
		TraceID:           traceID(header.String(d.Headers["traceparent"])),
		UnreadableHeaders: unreadable.Names(d.Headers),
		Delivery:          d,
	}
}

func producersID(d amqp.Delivery) string {
	return cmp.Or(header.String(d.Headers[watermillUUID]), d.MessageId)
}

// Versions after 00 may add fields.
var traceparent = regexp.MustCompile(`^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-.*)?$`)

func traceID(value string) string {
	fields := traceparent.FindStringSubmatch(strings.TrimSpace(value))
	if fields == nil {
		return ""
	}
	version, trace, span, more := fields[1], fields[2], fields[3], fields[4]
	if version == "ff" || version == "00" && more != "" || strings.Trim(trace, "0") == "" || strings.Trim(span, "0") == "" {
		return ""
	}
	return trace
}

// routelessID is empty unless ID covers the message's route. Older export files have it in place of ID, so Selection.IDs takes it too.
func (m Message) routelessID() string {
	if m.MessageID != "" || !m.LastFailedAt.IsZero() {
		return ""
	}
	_, id := identify(m.Delivery, readFailure(m.Delivery.Headers))
	return id
}

// identify hashes only what neither a look nor a copy changes.
func identify(d amqp.Delivery, failure header.Failure) (id, routelessID string) {
	own := maps.Clone(d.Headers)
	maps.DeleteFunc(own, func(name string, _ any) bool {
		return header.IsBookkeeping(name) && name != unreadable.Header || header.IsBrokers(name) || name == "CC" || name == "BCC"
	})
	hash := sha256.New()
	// Plain data always encodes, and a hash takes every write.
	_ = json.NewEncoder(hash).Encode(encodeValue([]any{
		failure.Queue, failure.Error, failure.LastAt.Format(time.RFC3339Nano), own,
		d.ContentType, d.ContentEncoding, d.Priority, d.CorrelationId, d.ReplyTo, d.MessageId, d.Timestamp, d.Type, d.AppId,
	}))
	hash.Write(d.Body)
	routelessID = hex.EncodeToString(hash.Sum(nil)[:idBytes])
	if producersID(d) != "" || !failure.LastAt.IsZero() {
		return routelessID, ""
	}
	// Spring records no time, so the route may be all that tells this message from another.
	exchange, routingKey := wire.OriginalRoute(d)
	_, _ = fmt.Fprintf(hash, "%q %q", exchange, routingKey)
	return hex.EncodeToString(hash.Sum(nil)[:idBytes]), routelessID
}
