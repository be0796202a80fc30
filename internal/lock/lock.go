// Package lock lets one channel at a time, in any process, have a name.
//
// A lock is an exclusive consumer on an exclusive, auto-delete queue. The broker removes it with its channel,
// so a consumer that takes the lock on its own channel cannot lose the one and keep the other.
package lock

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/topology"
)

// ErrTaken means that another channel has the lock.
var ErrTaken = errors.New("another consumer has the lock")

// Take takes the lock of this name until the channel is closed. After an error the channel is closed.
// The broker logs each refusal, so ask only when the lock is likely to be free.
//
// The queue that the lock guards may get a dead holder's messages back a moment after the lock is free.
func Take(channel *amqp.Channel, name string) error {
	queue := name + topology.LockSuffix
	_, err := channel.QueueDeclare(queue, false, true, true, false, amqp.Table{topology.QueueType: topology.Classic})
	if err == nil {
		// An exclusive queue keeps out other connections, and an exclusive consumer the other channels of this one.
		_, err = channel.Consume(queue, "", true, true, false, false, nil)
	}
	switch {
	case err == nil:
		return nil
	// A queue that is not found was deleted just now, as its last holder left.
	case broker.HasCode(err, amqp.ResourceLocked), broker.IsInExclusiveUse(err), broker.HasCode(err, amqp.NotFound):
		return fmt.Errorf("%w %q", ErrTaken, queue)
	}
	return fmt.Errorf("cannot take the lock %q: %w", queue, err)
}
