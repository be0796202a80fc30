package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	watermillamqp "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/topology"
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
			Headers: amqp.Table{
				watermillamqp.DefaultMessageUUIDHeaderKey: strconv.Itoa(number),
				keyHeader: strconv.Itoa(w.keyOf(number)),
			},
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

func declareOutputs(channel *amqp.Channel) error {
	if err := channel.ExchangeDeclare(outputs, amqp.ExchangeFanout, true, false, false, false, nil); err != nil {
		return err
	}
	arguments := amqp.Table{topology.QueueType: topology.Quorum, topology.DeliveryLimit: math.MaxInt32}
	if _, err := channel.QueueDeclare(outputs, true, false, false, false, arguments); err != nil {
		return err
	}
	return channel.QueueBind(outputs, "", outputs, false, nil)
}

// collectOutputs moves the outputs that are in their queue to the ledger.
func collectOutputs(brokers cluster, l *ledger) error {
	return collect(brokers, outputs, func(d amqp.Delivery) error {
		number, err := numberIn(header.String(d.Headers[inputHeader]), l)
		if err == nil {
			l.recordOutput(number, header.String(d.Headers[watermillamqp.DefaultMessageUUIDHeaderKey]), d.Body)
		}
		return err
	})
}

// collectParked moves the messages in a parking queue to the ledger. It stops at one that a replay would cure.
func collectParked(brokers cluster, l *ledger, s scenario, queue string) error {
	return collect(brokers, queue, func(d amqp.Delivery) error {
		number, err := numberIn(d.MessageId, l)
		if err != nil {
			return err
		}
		cause := header.String(d.Headers[header.ExceptionMessage])
		if s.isCurable(cause) {
			return fmt.Errorf("message %d awaits its replay", number)
		}
		l.recordParked(number, d.Body)
		return nil
	})
}

func numberIn(text string, l *ledger) (int, error) {
	number, err := strconv.Atoi(text)
	if err != nil || !l.knows(number) {
		return 0, fmt.Errorf("a message has the unknown number %q", text)
	}
	return number, nil
}

// collect removes as many messages as a queue holds now, each after record has taken it.
func collect(brokers cluster, queue string, record func(amqp.Delivery) error) error {
	return brokers.do(func(channel *amqp.Channel) error {
		state, err := channel.QueueDeclarePassive(queue, true, false, false, false, nil)
		if err != nil || state.Messages == 0 {
			return err
		}
		if err := channel.Qos(4*window, 0, false); err != nil {
			return err
		}
		const tag = "harness"
		deliveries, err := channel.Consume(queue, tag, false, false, false, false, nil)
		if err != nil {
			return err
		}
		var recorded uint64
		defer func() {
			if recorded%window != 0 {
				_ = channel.Ack(recorded, true)
			}
			// This waits for the acks. What they have missed is collected once more.
			_ = channel.Cancel(tag, false)
		}()
		for range state.Messages {
			select {
			case delivery, open := <-deliveries:
				if !open {
					return fmt.Errorf("the broker stopped delivering from %s", queue)
				}
				if err := record(delivery); err != nil {
					return fmt.Errorf("%s: %w", queue, err)
				}
				if recorded = delivery.DeliveryTag; recorded%window == 0 {
					_ = channel.Ack(recorded, true)
				}
			case <-time.After(brokerTimeout):
				return fmt.Errorf("%s delivers fewer messages than it has counted", queue)
			}
		}
		return nil
	})
}
