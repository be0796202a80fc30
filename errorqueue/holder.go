package errorqueue

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
)

// RabbitMQ 3 shuffles the messages of a channel with more than 32 consumers,
// and an ack takes the longer the more messages its channel holds.
const batchesPerChannel = 8

var errCancelled = errors.New("the broker cancelled the consumer, as it does at its consumer timeout")

// holder is a channel with unacknowledged messages.
type holder struct {
	channel   *amqp.Channel
	closed    chan *amqp.Error
	cancelled chan string

	batches    int
	hasRemoved bool
	held       atomic.Int64
}

// held is a message that returns to the queue unless it is removed.
type held struct {
	amqp.Delivery
	holder *holder
	// since is when the broker's consumer timeout began to run for it, at the earliest.
	since    time.Time
	standing standing
	// spooled is where the body is, if it is not in memory.
	spooled spooledBody
}

func openHolder(link *broker.Link) (*holder, error) {
	channel, err := link.Channel()
	if err != nil {
		return nil, err
	}
	return &holder{
		channel:   channel,
		closed:    channel.NotifyClose(make(chan *amqp.Error, 1)),
		cancelled: channel.NotifyCancel(make(chan string, batchesPerChannel)),
	}, nil
}

func (m held) remove() error {
	if err := m.holder.check(); err != nil {
		return err
	}
	m.holder.held.Add(-1)
	m.holder.hasRemoved = true
	return m.holder.explain(m.Ack(false))
}

// check fails if the broker has taken the messages back. After a cancel the
// channel stays open, and from RabbitMQ 4.3 an ack on it removes nothing and is no error.
func (h *holder) check() error {
	switch {
	case h.channel.IsClosed():
		return h.explain(amqp.ErrClosed)
	case len(h.cancelled) > 0:
		return lostHold(errCancelled)
	}
	return nil
}

// explain prefers the broker's reason for closing the channel to the symptom.
func (h *holder) explain(symptom error) error {
	if symptom != nil && h.channel.IsClosed() {
		if reason := <-h.closed; reason != nil {
			return lostHold(reason)
		}
	}
	return symptom
}

func lostHold(reason error) error {
	return fmt.Errorf("lost hold of the queue, which keeps every message that was not removed, and perhaps those that were: %w", reason)
}
