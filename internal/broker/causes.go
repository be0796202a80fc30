package broker

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// These causes share their reply codes with others, and only the broker's or the client's words tell them apart.

func says(err error, code int, words string) bool {
	var reply *amqp.Error
	return errors.As(err, &reply) && reply.Code == code && strings.Contains(reply.Reason, words)
}

// IsDeleted reports whether a queue does not exist. One whose node is down is not found either.
func IsDeleted(err error) bool { return says(err, amqp.NotFound, "no queue") }

// IsMissingExchange reports whether an exchange does not exist.
func IsMissingExchange(err error) bool { return says(err, amqp.NotFound, "no exchange") }

// IsCutOff reports whether a request has failed because its connection, or the node of its queue, has gone.
func IsCutOff(err error) bool {
	if HasCode(err, amqp.NotFound) {
		return !IsDeleted(err) && !IsMissingExchange(err)
	}
	// A node that has just started has yet to start its replica of a stream.
	return says(err, amqp.PreconditionFailed, "running replica") || HasCode(err, amqp.FrameError) || HasCode(err, amqp.ChannelError) ||
		HasCode(err, amqp.ConnectionForced) || HasCode(err, amqp.InternalError) || errors.Is(err, ErrConsumerEnded) || errors.As(err, new(*net.OpError))
}

// IsInExclusiveUse reports whether a consumer was refused because it or another one is exclusive.
func IsInExclusiveUse(err error) bool { return says(err, amqp.AccessRefused, "in exclusive use") }

// isChannelLimit reports whether the broker has closed a connection because its user or node may have no more channels.
func isChannelLimit(err error) bool { return says(err, amqp.NotAllowed, "number of channels opened") }

// IsUnreadable reports whether the client has dropped its connection because it could not read a message's headers.
func IsUnreadable(err error) bool {
	return says(err, amqp.FrameError, amqp.ErrSyntax.Reason) || says(err, amqp.FrameError, amqp.ErrFrameTooLarge.Reason)
}

// ExplainUnreadable adds to such an error the way out, which leads to a parking queue.
func ExplainUnreadable(queue, parking string, err error) error {
	return fmt.Errorf("a message has a header that the Go client cannot read; stop the consumers, and run \"spillway replay --queue %s "+
		"--header 'spillway-unreadable-headers=*' --move-unreadable --to %s\": %w", queue, parking, err)
}

var timeoutValue = regexp.MustCompile(`timed out\. Timeout value used: (-?\d+) ms`)

// ConsumerTimeout returns the consumer timeout, if that is why the broker has closed a channel.
// The timeout is 0 if the broker does not tell it, as RabbitMQ 4.3 does not: see [EstimateTimeout].
func ConsumerTimeout(err error) (time.Duration, bool) {
	if !HasCode(err, amqp.PreconditionFailed) {
		return 0, false
	}
	match := timeoutValue.FindStringSubmatch(err.Error())
	if match == nil {
		return 0, false
	}
	milliseconds, err := strconv.ParseInt(match[1], 10, 64)
	return time.Duration(max(milliseconds, 0)) * time.Millisecond, err == nil
}

// EstimateTimeout returns the consumer timeout that has struck a message this long after its delivery. People set it in whole seconds.
func EstimateTimeout(sinceDelivery time.Duration) time.Duration {
	return cmp.Or((sinceDelivery + 50*time.Millisecond).Truncate(time.Second), sinceDelivery.Round(time.Millisecond))
}
