package main

import (
	"context"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
)

// bare is the limit for any subscriber under Watermill's router. It has no middleware, and cannot fail a message or reconnect.
func bare(ctx context.Context, url string, r *consumerRun) error {
	connection, err := amqp091.Dial(url)
	if err != nil {
		return err
	}
	return route(ctx, bareSubscriber{connection, r.prefetch}, r)
}

// bareSubscriber hands over one message at a time, and acks in runs as long as those of Spillway's subscriber.
type bareSubscriber struct {
	*amqp091.Connection
	prefetch int
}

func (s bareSubscriber) Subscribe(_ context.Context, queue string) (<-chan *message.Message, error) {
	channel, err := s.Channel()
	if err != nil {
		return nil, err
	}
	if err := channel.Qos(s.prefetch, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := channel.Consume(queue, "", false, false, false, false, nil)
	if err != nil {
		return nil, err
	}

	ackEvery := uint64(min(max(s.prefetch/4, 1), 32))
	out := make(chan *message.Message)
	go func() {
		// After an error, the run's check finds the messages that are missing.
		defer close(out)
		for delivery := range deliveries {
			msg, err := amqp.DefaultMarshaler{}.Unmarshal(delivery)
			if err != nil {
				return
			}
			out <- msg
			<-msg.Acked()
			if delivery.DeliveryTag%ackEvery == 0 && delivery.Ack(true) != nil {
				return
			}
		}
	}()
	return out, nil
}
