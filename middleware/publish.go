package middleware

import "github.com/ThreeDotsLabs/watermill/message"

// PublishObserver is called before Spillway's publisher marshals a message, each time that it tries to publish it.
// The function that it returns, unless nil, is called once with the result, and with the error if there is one.
//
// The publish waits for both, so they should be quick. They must be safe for concurrent use.
// If one panics, that is logged and changes nothing.
type PublishObserver func(PublishEvent) (finished func(PublishResult, error))

// PublishEvent is a message that is about to be published.
type PublishEvent struct {
	// Message is a copy of the caller's message, with its context. Metadata that an observer
	// sets on it, such as a trace header, is published. Its payload must not be changed.
	Message *message.Message
	// Topic is what the caller named, and Exchange and RoutingKey are what the config makes of it.
	Topic, Exchange, RoutingKey string
}

// PublishResult is how a publish ended.
type PublishResult string

const (
	// PublishConfirmed means that the broker has taken the message. It is the only success.
	PublishConfirmed PublishResult = "confirmed"
	// PublishUnroutable means that no queue is bound to receive the message.
	PublishUnroutable PublishResult = "unroutable"
	// PublishRefused means that the broker did not take the message, or that AMQP cannot carry it.
	PublishRefused PublishResult = "refused"
	// PublishBlocked means that time ran out during a memory or disk alarm.
	PublishBlocked PublishResult = "blocked"
	// PublishUnknown means that the message was sent and no answer came, so it may or may not have arrived.
	PublishUnknown PublishResult = "unknown"
	// PublishUnreachable means that there was no working connection, so the message was not sent.
	PublishUnreachable PublishResult = "unreachable"
	// PublishAborted means that the message was not sent for a reason in this process:
	// the marshaler failed, the message's context had ended, or the publisher was closed.
	PublishAborted PublishResult = "aborted"
)
