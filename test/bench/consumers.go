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

// Every consumer calls the handler parkingAttempts times before it parks a message.
// Those that can park parkingAtOnce messages at a time.
const parkingAttempts, parkingAtOnce = 3, 64

// byHand acks each message, after a confirmed republish if every attempt fails.
func byHand(ctx context.Context, url string, r *consumerRun) error {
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
	if err := errors.Join(in.Qos(r.prefetch, 0, false), out.Confirm(false)); err != nil {
		return err
	}
	deliveries, err := in.ConsumeWithContext(ctx, workQueue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}

	var parking errgroup.Group
	parking.SetLimit(parkingAtOnce)
	for delivery := range deliveries {
		r.begin()
		ack := func() error {
			defer r.end()
			return delivery.Ack(false)
		}
		failure := r.handleBody(delivery.Body)
		for attempt := 1; failure != nil && attempt < parkingAttempts; attempt++ {
			failure = r.handleBody(delivery.Body)
		}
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

func stock(ctx context.Context, url string, r *consumerRun) error {
	config := queueConfig(url, r.prefetch)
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
	return route(ctx, subscriber, r, poison, middleware.Retry{MaxRetries: parkingAttempts - 1}.Middleware, middleware.Recoverer)
}

func onWatermills(settings preset.Settings, options ...preset.Option) consumer {
	return withPreset(settings, options, func(rabbit *preset.Preset) (message.Subscriber, error) {
		return amqp.NewSubscriber(rabbit.Config(), watermill.NopLogger{})
	})
}

func onSpillways(settings preset.Settings, options ...preset.Option) consumer {
	return withPreset(settings, options, func(rabbit *preset.Preset) (message.Subscriber, error) { return rabbit.NewSubscriber() })
}

func withPreset(settings preset.Settings, options []preset.Option, subscribe func(*preset.Preset) (message.Subscriber, error)) consumer {
	return func(ctx context.Context, url string, r *consumerRun) error {
		rabbit, err := preset.New(queueConfig(url, r.prefetch), settings, nil, options...)
		if err != nil {
			return err
		}
		defer rabbit.Close()
		subscriber, err := subscribe(rabbit)
		if err != nil {
			return err
		}
		return route(ctx, subscriber, r, rabbit.Middleware)
	}
}

func route(ctx context.Context, subscriber message.Subscriber, r *consumerRun, middlewares ...message.HandlerMiddleware) error {
	defer subscriber.Close()
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			r.begin()
			defer r.end()
			return h(msg)
		}
	})
	router.AddMiddleware(middlewares...)
	router.AddConsumerHandler("handler", workQueue, subscriber, r.handle)
	go func() {
		<-ctx.Done()
		_ = router.Close()
	}()
	// Not ctx: to the middleware, its deadline would be one on every message.
	return router.Run(context.Background())
}
