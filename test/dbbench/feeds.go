package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

const (
	queue    = "orders"
	prefetch = 250
)

// feed gives h the messages, and returns the time from the first call until the last has been handled.
type feed func(ctx context.Context, s *servers, messages []*message.Message, concurrency int, h message.HandlerFunc) (time.Duration, error)

// fromMemory calls h directly, so that nothing but the database's work is in the ratio.
func fromMemory(_ context.Context, _ *servers, messages []*message.Message, concurrency int, h message.HandlerFunc) (time.Duration, error) {
	var workers errgroup.Group
	started := time.Now()
	for share := range slices.Chunk(messages, (len(messages)+concurrency-1)/concurrency) {
		workers.Go(func() error {
			for _, msg := range share {
				if _, err := h(msg); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := workers.Wait()
	return time.Since(started), err
}

// fromBroker fills a queue, and consumes it with the preset on Spillway's subscriber.
func fromBroker(ctx context.Context, s *servers, messages []*message.Message, concurrency int, h message.HandlerFunc) (time.Duration, error) {
	if err := fill(ctx, s.broker, messages); err != nil {
		return 0, err
	}
	var (
		started = sync.OnceValue(time.Now)
		handled atomic.Int64
		took    = make(chan time.Duration, 1)
	)
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	countHandled := preset.WithObserver(func(event middleware.Event) {
		if event.Err != nil {
			stop(event.Err)
		} else if handled.Add(1) == int64(len(messages)) {
			took <- time.Since(started())
			stop(nil)
		}
	})

	settings := preset.DefaultSettings()
	settings.Concurrency, settings.Prefetch = concurrency, prefetch
	settings.Topology.DeadLetterArguments = false
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(s.node.URL()), settings, nil, countHandled)
	if err != nil {
		return 0, err
	}
	defer rabbit.Close()
	subscriber, err := rabbit.NewSubscriber()
	if err != nil {
		return 0, err
	}
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler("charge", queue, subscriber, func(msg *message.Message) error {
		started()
		_, err := h(msg)
		return err
	})
	if err := router.Run(running); err != nil {
		return 0, err
	}
	select {
	case duration := <-took:
		return duration, nil
	default:
		return 0, errors.Join(errors.New("the run did not finish"), context.Cause(running))
	}
}

// fill leaves the messages in a new queue, as persistent and confirmed.
func fill(ctx context.Context, broker *amqp091.Connection, messages []*message.Message) error {
	channel, err := openEmptyQueue(broker)
	if err != nil {
		return err
	}
	defer channel.Close()
	if err := channel.Confirm(false); err != nil {
		return err
	}
	var last *amqp091.DeferredConfirmation
	for _, msg := range messages {
		publishing, err := amqp.DefaultMarshaler{}.Marshal(msg)
		if err != nil {
			return err
		}
		if last, err = channel.PublishWithDeferredConfirmWithContext(ctx, "", queue, false, false, publishing); err != nil {
			return err
		}
	}
	_, err = last.WaitContext(ctx)
	return err
}

// openEmptyQueue makes the queue anew. An error closes the channel.
func openEmptyQueue(broker *amqp091.Connection) (*amqp091.Channel, error) {
	channel, err := broker.Channel()
	if err == nil {
		_, err = channel.QueueDelete(queue, false, false, false)
	}
	if err == nil {
		_, err = channel.QueueDeclare(queue, true, false, false, false, nil)
	}
	return channel, err
}
