package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	watermillamqp "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"
)

// The harness publishes and collects with the bare client, so that a bug in Spillway cannot hide itself.

// window is how many messages await their confirms, or their acks, at once.
const window = 250

// publish returns when the broker has confirmed every message from first up to end.
// Whatever a fault leaves unconfirmed is sent again.
func publish(ctx context.Context, brokers cluster, l *ledger, first, end int) error {
	return retry(ctx, "the broker to confirm a burst", func() error {
		return brokers.do(func(channel *amqp.Channel) error {
			if err := channel.Confirm(false); err != nil {
				return err
			}
			returns := channel.NotifyReturn(make(chan amqp.Return, window))
			for first < end {
				next := min(first+window, end)
				if err := publishWindow(ctx, channel, l.workload, first, next); err != nil {
					return err
				}
				// The broker also confirms what it has returned.
				if len(returns) > 0 {
					return errors.New("the work queue is missing")
				}
				for ; first < next; first++ {
					l.recordConfirm(first)
				}
			}
			return nil
		})
	})
}

func publishWindow(ctx context.Context, channel *amqp.Channel, w workload, first, end int) error {
	var confirms []*amqp.DeferredConfirmation
	for number := first; number < end; number++ {
		confirm, err := channel.PublishWithDeferredConfirm("", workQueue, true, false, amqp.Publishing{
			Headers:      amqp.Table{watermillamqp.DefaultMessageUUIDHeaderKey: strconv.Itoa(number)},
			MessageId:    strconv.Itoa(number),
			DeliveryMode: amqp.Persistent,
			Body:         w.body(number),
		})
		if err != nil {
			return err
		}
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		if _, err := receive(ctx, confirm.Done(), "a confirm"); err != nil {
			return err
		}
		if !confirm.Acked() {
			return errors.New("a message was not confirmed")
		}
	}
	return nil
}

// collect moves messages from a parking queue to the ledger, until ctx ends.
func collect(ctx context.Context, brokers cluster, l *ledger, queue string) error {
	return brokers.do(func(channel *amqp.Channel) error {
		if err := channel.Qos(window, 0, false); err != nil {
			return err
		}
		deliveries, err := channel.ConsumeWithContext(ctx, queue, "", false, false, false, false, nil)
		if err != nil {
			return err
		}
		for delivery := range deliveries {
			number, err := strconv.Atoi(delivery.MessageId)
			if err != nil || !l.knows(number) {
				return fmt.Errorf("%s holds a message with the unknown ID %q", queue, delivery.MessageId)
			}
			l.recordParked(number, delivery.Body)
			if err := delivery.Ack(false); err != nil {
				return err
			}
		}
		if ctx.Err() == nil {
			return fmt.Errorf("the broker stopped delivering from %s", queue)
		}
		return nil
	})
}
