package broker

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Count returns how many messages are ready in a queue, and how many consumers it has.
// The broker answers with zeros for a quorum queue whose leader is slow.
func (c *Connection) Count(ctx context.Context, queue string) (amqp.Queue, error) {
	counts := make(chan amqp.Queue, 1)
	if err := c.Ask(ctx, func(channel *amqp.Channel) error {
		state, err := channel.QueueDeclarePassive(queue, false, false, false, false, nil)
		if err == nil {
			counts <- state
		}
		return err
	}); err != nil {
		return amqp.Queue{}, err
	}
	return <-counts, nil
}
