package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

const workQueue, errorQueue = "work", "error.queue"

// broker prepares the queues for a run, and counts what the run has left in them.
type broker struct {
	url        string
	connection *amqp091.Connection
	channel    *amqp091.Channel
}

func connect(url string) (b *broker, err error) {
	b = &broker{url: url}
	if b.connection, err = amqp091.Dial(url); err != nil {
		return nil, err
	}
	if b.channel, err = b.connection.Channel(); err != nil {
		return nil, err
	}
	return b, b.channel.Confirm(false)
}

// recreate gives each name an empty durable queue.
func (b *broker) recreate(queues ...string) error {
	for _, queue := range queues {
		if _, err := b.channel.QueueDelete(queue, false, false, false); err != nil {
			return err
		}
		if _, err := b.channel.QueueDeclare(queue, true, false, false, false, nil); err != nil {
			return err
		}
	}
	return nil
}

// deleteQueues returns how many messages the queues had.
func (b *broker) deleteQueues(queues ...string) (total int, _ error) {
	for _, queue := range queues {
		count, err := b.channel.QueueDelete(queue, false, false, false)
		if err != nil {
			return 0, err
		}
		total += count
	}
	return total, nil
}

// fill puts the messages of a load in the work queue, the same ones each time.
func (b *broker) fill(l load) (err error) {
	if err := b.recreate(workQueue, errorQueue); err != nil {
		return err
	}
	healthyBody, failingBody := make([]byte, l.bodySize), make([]byte, l.bodySize)
	failingBody[0] = failMark
	random, sentWithKey := rand.New(rand.NewPCG(1, 1)), make([]int, l.keys)

	var confirm *amqp091.DeferredConfirmation
	for i := 1; i <= l.messages; i++ {
		msg := amqp091.Publishing{
			Headers:      amqp091.Table{"_watermill_message_uuid": fmt.Sprintf("%036d", i)},
			DeliveryMode: amqp091.Persistent,
			Body:         healthyBody,
		}
		if l.failEvery > 0 && i%l.failEvery == 0 {
			msg.Body = failingBody
		}
		if l.keys > 0 {
			key := random.IntN(l.keys)
			msg.Headers[keyHeader], msg.Headers[positionHeader] = strconv.Itoa(key), strconv.Itoa(sentWithKey[key])
			sentWithKey[key]++
		}
		if confirm, err = b.channel.PublishWithDeferredConfirm("", workQueue, false, false, msg); err != nil {
			return err
		}
	}
	if confirm == nil || !confirm.Wait() {
		return errors.New("the work queue could not be filled")
	}
	return nil
}
