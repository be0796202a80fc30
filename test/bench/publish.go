package main

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/preset"
)

const outputQueue = "output"

// publishLoad is the work of one run: each caller publishes perCall messages at a time, and waits for their confirms.
type publishLoad struct{ messages, bodySize, callers, perCall int }

// sender publishes one message for each ID to the output queue, confirmed and mandatory.
type sender func(ids []string, body []byte) error

// senderOpener connects. The function that it returns beside the sender disconnects.
type senderOpener func(url string) (sender, func() error, error)

func publishing(l publishLoad) comparison {
	fewer := l
	fewer.messages /= 10 // Watermill's publisher is too slow for more

	variants := []variant{
		{byHandName, sending(l, sendByHand)},
		{"Watermill's publisher", sending(fewer, sendWithWatermills(0))},
	}
	if l.callers > 1 {
		variants = append(variants, variant{fmt.Sprintf("Watermill's publisher, a pool of %d", l.callers), sending(l, sendWithWatermills(l.callers))})
	}
	return comparison{
		title:    fmt.Sprintf("Publishing, %d calling with %d at a time", l.callers, l.perCall),
		variants: append(variants, variant{"Spillway's publisher", sending(l, sendWithSpillways)}),
		columns:  []column{rateAgainst(byHandName)},
	}
}

// sending returns a variant's function, which measures how fast a sender fills the output queue.
func sending(l publishLoad, open senderOpener) func(*broker) (sample, error) {
	calls := max(1, l.messages/l.callers/l.perCall)
	total := calls * l.callers * l.perCall
	body, ids := make([]byte, l.bodySize), make([]string, total)
	for i := range ids {
		ids[i] = fmt.Sprintf("%036d", i)
	}
	return func(b *broker) (sample, error) {
		if err := b.recreate(outputQueue); err != nil {
			return sample{}, err
		}
		send, disconnect, err := open(b.url)
		if err != nil {
			return sample{}, err
		}
		runtime.GC()

		var rate float64
		err = cpuProfiles.record(func() error {
			started := time.Now()
			defer func() { rate = float64(total) / time.Since(started).Seconds() }()
			var callers errgroup.Group
			for share := range slices.Chunk(ids, calls*l.perCall) {
				callers.Go(func() error {
					for call := range slices.Chunk(share, l.perCall) {
						if err := send(call, body); err != nil {
							return err
						}
					}
					return nil
				})
			}
			return callers.Wait()
		})
		return sample{rate: rate}, errors.Join(err, disconnect(), b.expectOutputs(total))
	}
}

// expectOutputs deletes the output queue, and returns an error unless it held that many messages.
func (b *broker) expectOutputs(want int) error {
	got, err := b.deleteQueues(outputQueue)
	if err == nil && got != want {
		return fmt.Errorf("%d messages were published, and the broker has %d", want, got)
	}
	return err
}

// sendByHand shares one channel between its callers. It does not look for returns.
func sendByHand(url string) (sender, func() error, error) {
	b, err := connect(url)
	if err != nil {
		return nil, nil, err
	}
	return func(ids []string, body []byte) (err error) {
		confirms := make([]*amqp091.DeferredConfirmation, len(ids))
		for i, id := range ids {
			msg := amqp091.Publishing{Headers: amqp091.Table{amqp.DefaultMessageUUIDHeaderKey: id}, DeliveryMode: amqp091.Persistent, Body: body}
			if confirms[i], err = b.channel.PublishWithDeferredConfirm("", outputQueue, true, false, msg); err != nil {
				return err
			}
		}
		for _, confirm := range confirms {
			if !confirm.Wait() {
				return errors.New("a publish was refused")
			}
		}
		return nil
	}, b.connection.Close, nil
}

func watermillsPublisher(url string, poolSize int) (*amqp.Publisher, error) {
	config := amqp.NewDurableQueueConfig(url)
	config.Publish.ConfirmDelivery, config.Publish.Mandatory, config.Publish.ChannelPoolSize = true, true, poolSize
	return amqp.NewPublisher(config, watermill.NopLogger{})
}

func sendWithWatermills(poolSize int) senderOpener {
	return func(url string) (sender, func() error, error) {
		publisher, err := watermillsPublisher(url, poolSize)
		if err != nil {
			return nil, nil, err
		}
		return sendWith(publisher), publisher.Close, nil
	}
}

func sendWithSpillways(url string) (sender, func() error, error) {
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(url), preset.DefaultSettings(), nil)
	if err != nil {
		return nil, nil, err
	}
	publisher, err := rabbit.NewPublisher()
	if err != nil {
		return nil, nil, errors.Join(err, rabbit.Close())
	}
	return sendWith(publisher), rabbit.Close, nil
}

func sendWith(publisher message.Publisher) sender {
	return func(ids []string, body []byte) error {
		messages := make([]*message.Message, len(ids))
		for i, id := range ids {
			messages[i] = message.NewMessage(id, body)
		}
		return publisher.Publish(outputQueue, messages...)
	}
}
