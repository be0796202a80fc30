package transport

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// inboxLength bounds what the broker keeps for a process that has frozen. The oldest messages go first.
	inboxLength = 5000
	// CheckEvery is how often a lasting inbox should be bound again.
	CheckEvery = 5 * time.Second
)

// Inbox is an exclusive queue, which lasts until the context that opened it ends or the connection does.
type Inbox struct {
	*Feed
	name, exchange string
	keys           []string
}

// Listen opens an inbox for these routing keys.
func (b *Bus) Listen(ctx context.Context, keys ...string) (*Inbox, error) {
	// The name is new each time, since the broker may still hold the last inbox for a connection that is dead.
	inbox := &Inbox{name: b.prefix + ".inbox." + rand.Text(), exchange: b.prefix, keys: keys}
	feed, err := b.open(ctx, func(channel *amqp.Channel) (<-chan amqp.Delivery, error) {
		arguments := amqp.Table{"x-queue-type": "classic", "x-max-length": int64(inboxLength)}
		if _, err := channel.QueueDeclare(inbox.name, false, true, true, false, arguments); err != nil {
			return nil, err
		}
		// Only a queue that has had a consumer is deleted with its channel, so that comes before a binding can fail.
		deliveries, err := channel.Consume(inbox.name, "", true, false, false, false, nil)
		if err != nil {
			return nil, err
		}
		return deliveries, inbox.bind(channel)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot open an inbox on exchange %q: %w", b.prefix, err)
	}
	inbox.Feed = feed
	return inbox, nil
}

func (i *Inbox) bind(channel *amqp.Channel) error {
	for _, key := range i.keys {
		if err := channel.QueueBind(i.name, key, i.exchange, false, nil); err != nil {
			return err
		}
	}
	return nil
}

// Rebind binds the inbox again. Deleting the exchange deletes its bindings, and the broker tells no consumer of that.
func (i *Inbox) Rebind(ctx context.Context) error {
	if err := i.link.BoundedBy(ctx, func() error { return i.bind(i.channel) }); err != nil {
		return fmt.Errorf("cannot bind the inbox to exchange %q: %w", i.exchange, err)
	}
	return nil
}
