package transport

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
)

// DefaultPrefix is the name of the fleet's exchange, and the start of its queues' names.
const DefaultPrefix = "spillway.fleet"

// PrefixRule completes "the prefix must".
const PrefixRule = `be at most 200 letters, digits and . _ - : characters, and not begin with "amq."`

var prefixPattern = regexp.MustCompile(`^[\w.:-]{0,200}$`)

// IsPrefix reports whether the fleet's names can be made from prefix. An empty one stands for the default.
func IsPrefix(prefix string) bool {
	return prefixPattern.MatchString(prefix) && !strings.HasPrefix(prefix, "amq.")
}

// Exchange returns the name of the direct exchange that all of a fleet's messages go through.
// The default exchange would need a permission that reaches every queue.
func Exchange(prefix string) string { return cmp.Or(prefix, DefaultPrefix) }

// Stream is one of the fleet's streams. Its value is its routing key, and the end of its name.
type Stream string

const (
	// Orders holds the standing orders.
	Orders Stream = "orders"
	// Log is the record of actions.
	Log Stream = "log"
	// Roster holds each replica's recent announcements, so that one that does not answer can be named.
	Roster Stream = "roster"
)

// Streams lists them all.
var Streams = []Stream{Orders, Log, Roster}

// Name returns the name of the stream's queue.
func (s Stream) Name(prefix string) string { return Exchange(prefix) + "." + string(s) }

// Arguments returns those of the stream's queue. Only the roster has retention, which can leave a stream with no entry at all.
func (s Stream) Arguments() amqp.Table {
	arguments := amqp.Table{"x-queue-type": "stream"}
	if s == Roster {
		arguments["x-max-age"], arguments["x-stream-max-segment-size-bytes"] = "1h", int64(4<<20)
	}
	return arguments
}

// Declare makes sure of the exchange, the stream and their binding. A stream that exists is used as it is.
func (b *Bus) Declare(ctx context.Context, s Stream) error {
	name := s.Name(b.prefix)
	_, err := b.Inspect(ctx, name)
	if broker.HasCode(err, amqp.NotFound) {
		err = b.listening.Do(ctx, func(channel *amqp.Channel) error {
			_, err := channel.QueueDeclare(name, true, false, false, false, s.Arguments())
			return err
		})
	}
	if err == nil {
		err = b.listening.Do(ctx, func(channel *amqp.Channel) error {
			if err := channel.ExchangeDeclare(b.prefix, amqp.ExchangeDirect, true, false, false, false, nil); err != nil {
				return err
			}
			return channel.QueueBind(name, string(s), b.prefix, false, nil)
		})
	}
	if err != nil {
		return fmt.Errorf("cannot declare stream %q: %w", name, err)
	}
	return nil
}

// Inspect returns the counts of any queue.
func (b *Bus) Inspect(ctx context.Context, queue string) (amqp.Queue, error) {
	var state amqp.Queue
	if err := b.listening.Do(ctx, func(channel *amqp.Channel) (err error) {
		state, err = channel.QueueDeclarePassive(queue, true, false, false, false, nil)
		return err
	}); err != nil {
		return amqp.Queue{}, err
	}
	return state, nil
}

// IsMissing reports whether a queue or an exchange does not exist. A queue whose node is down gets the same code, with another text.
func IsMissing(err error) bool {
	return broker.HasCode(err, amqp.NotFound) && (strings.Contains(err.Error(), "no queue") || strings.Contains(err.Error(), "no exchange"))
}
