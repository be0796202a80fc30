package main

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/preset"
)

const (
	failMark = 1
	inFlight = 64
)

var errFailed = errors.New("the bank is down")

func handle(body []byte) error {
	if body[0] == failMark {
		return errFailed
	}
	return nil
}

// byHand acks each message, after a confirmed republish if it fails.
func byHand(ctx context.Context, url string, prefetch int, clock *stopwatch) error {
	var channels [2]*amqp091.Channel
	for i := range channels {
		connection, err := amqp091.Dial(url)
		if err != nil {
			return err
		}
		defer connection.Close()
		if channels[i], err = connection.Channel(); err != nil {
			return err
		}
	}
	in, out := channels[0], channels[1]
	if err := errors.Join(in.Qos(prefetch, 0, false), out.Confirm(false)); err != nil {
		return err
	}
	deliveries, err := in.ConsumeWithContext(ctx, workQueue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}

	var parking errgroup.Group
	parking.SetLimit(inFlight)
	for delivery := range deliveries {
		clock.begin()
		ack := func() error {
			defer clock.end()
			return delivery.Ack(false)
		}
		failure := handle(delivery.Body)
		if failure == nil {
			if err := ack(); err != nil {
				return err
			}
			continue
		}
		parking.Go(func() error {
			delivery.Headers["x-exception"] = failure.Error()
			confirm, err := out.PublishWithDeferredConfirm("", errorQueue, true, false,
				amqp091.Publishing{Headers: delivery.Headers, DeliveryMode: amqp091.Persistent, Body: delivery.Body})
			if err != nil || !confirm.Wait() {
				return errors.Join(errors.New("a republish failed"), err)
			}
			return ack()
		})
	}
	return parking.Wait()
}

func queueConfig(url string, prefetch int) amqp.Config {
	config := amqp.NewDurableQueueConfig(url)
	config.Consume.Qos.PrefetchCount = prefetch
	return config
}

func stock(ctx context.Context, url string, prefetch int, clock *stopwatch) error {
	config := queueConfig(url, prefetch)
	config.Publish.ConfirmDelivery, config.Publish.ChannelPoolSize = true, 8
	publisher, err := amqp.NewPublisher(config, watermill.NopLogger{})
	if err != nil {
		return err
	}
	defer publisher.Close()
	poison, err := middleware.PoisonQueue(publisher, errorQueue)
	if err != nil {
		return err
	}
	subscriber, err := amqp.NewSubscriber(config, watermill.NopLogger{})
	if err != nil {
		return err
	}
	return route(ctx, subscriber, clock, poison, middleware.Retry{MaxRetries: 2}.Middleware, middleware.Recoverer)
}

func onWatermills(change func(*preset.Settings)) consumer {
	return withPreset(change, func(rabbit *preset.Preset) (message.Subscriber, error) {
		return amqp.NewSubscriber(rabbit.Config(), watermill.NopLogger{})
	})
}

func onSpillways(change func(*preset.Settings)) consumer {
	return withPreset(change, func(rabbit *preset.Preset) (message.Subscriber, error) { return rabbit.NewSubscriber() })
}

func withPreset(change func(*preset.Settings), subscribe func(*preset.Preset) (message.Subscriber, error)) consumer {
	return func(ctx context.Context, url string, prefetch int, clock *stopwatch) error {
		settings := preset.DefaultSettings()
		if change != nil {
			change(&settings)
		}
		rabbit, err := preset.New(queueConfig(url, prefetch), settings, nil)
		if err != nil {
			return err
		}
		defer rabbit.Close()
		subscriber, err := subscribe(rabbit)
		if err != nil {
			return err
		}
		return route(ctx, subscriber, clock, rabbit.Middleware)
	}
}

func route(ctx context.Context, subscriber message.Subscriber, clock *stopwatch, middlewares ...message.HandlerMiddleware) error {
	defer subscriber.Close()
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			clock.begin()
			defer clock.end()
			return h(msg)
		}
	})
	router.AddMiddleware(middlewares...)
	router.AddConsumerHandler("handler", workQueue, subscriber, func(msg *message.Message) error { return handle(msg.Payload) })
	go func() {
		<-ctx.Done()
		_ = router.Close()
	}()
	// Not ctx: to the middleware, its deadline would be one on every message.
	return router.Run(context.Background())
}
