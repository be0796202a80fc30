package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/preset"
)

// consumeAndPublish has a handler that returns one output for each input.
func consumeAndPublish(l load) comparison {
	const handlers = 64
	fewer := l
	fewer.messages /= 10 // one handler waits for each confirm in turn

	return comparison{
		title: "Consume and publish",
		variants: []variant{
			{stockName, forwarding(fewer, forwardWithStock)},
			{"preset, 1 handler", forwarding(fewer, forwardWithPreset(1))},
			{fmt.Sprintf("preset, %d handlers", handlers), forwarding(l, forwardWithPreset(handlers))},
		},
		columns: []column{rateAgainst(stockName)},
	}
}

func forwarding(l load, consume consumer) func(*broker) (sample, error) {
	return func(b *broker) (sample, error) {
		if err := b.recreate(outputQueue); err != nil {
			return sample{}, err
		}
		s, err := consuming(l, consume)(b)
		return s, errors.Join(err, b.expectOutputs(l.messages))
	}
}

func forwardWithStock(ctx context.Context, url string, r *consumerRun) error {
	publisher, err := watermillsPublisher(url, 8)
	if err != nil {
		return err
	}
	defer publisher.Close()
	subscriber, err := amqp.NewSubscriber(queueConfig(url, r.prefetch), watermill.NopLogger{})
	if err != nil {
		return err
	}
	return forward(ctx, subscriber, publisher, r)
}

func forwardWithPreset(concurrency int) consumer {
	return func(ctx context.Context, url string, r *consumerRun) error {
		settings := preset.DefaultSettings()
		settings.Concurrency = concurrency
		rabbit, err := preset.New(queueConfig(url, r.prefetch), settings, nil)
		if err != nil {
			return err
		}
		defer rabbit.Close()
		publisher, err := rabbit.NewPublisher()
		if err != nil {
			return err
		}
		subscriber, err := rabbit.NewSubscriber()
		if err != nil {
			return err
		}
		return forward(ctx, subscriber, publisher, r, rabbit.Middleware)
	}
}

func forward(ctx context.Context, in message.Subscriber, out message.Publisher, r *consumerRun, middlewares ...message.HandlerMiddleware) error {
	defer in.Close()
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(middlewares...)
	router.AddHandler("handler", workQueue, in, outputQueue, timedPublisher{out, r}, func(msg *message.Message) ([]*message.Message, error) {
		r.begin()
		return message.Messages{message.NewMessage(msg.UUID, msg.Payload)}, r.handle(msg)
	})
	go func() {
		<-ctx.Done()
		_ = router.Close()
	}()
	return router.Run(context.Background())
}

// timedPublisher ends a message when its output is confirmed.
type timedPublisher struct {
	message.Publisher
	run *consumerRun
}

func (p timedPublisher) Publish(topic string, messages ...*message.Message) error {
	defer p.run.end()
	return p.Publisher.Publish(topic, messages...)
}
