package main

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/preset"
)

// service is replicas with the same settings, whose handlers only count.
type service struct {
	*bench
	settings preset.Settings
	queues   int
	calls    atomic.Int64
	// stops has a function for each running replica, the oldest first.
	stops []func() error
}

func (b *bench) newService(name string, queues int) *service {
	s := &service{bench: b, settings: preset.DefaultSettings(), queues: queues}
	s.settings.Fleet.Service, s.settings.Prefetch = name, 10
	return s
}

func (s *service) queue(i int) string { return fmt.Sprint(s.settings.Fleet.Service, "-", i) }

// start returns when n more replicas consume.
func (s *service) start(n int) error {
	for range n {
		rabbit, err := preset.New(amqp.NewDurableQueueConfig(s.node.URL()), s.settings, nil)
		if err != nil {
			return err
		}
		subscriber, err := rabbit.NewSubscriber()
		if err != nil {
			return errors.Join(err, rabbit.Close())
		}
		router := message.NewDefaultRouter(nil)
		router.AddMiddleware(rabbit.Middleware)
		for i := range s.queues {
			router.AddConsumerHandler(s.queue(i), s.queue(i), subscriber, func(*message.Message) error {
				s.calls.Add(1)
				return nil
			})
		}
		stopped := make(chan error, 1)
		go func() { stopped <- router.Run(s) }()
		select {
		case <-router.Running():
			s.stops = append(s.stops, func() error { return errors.Join(router.Close(), <-stopped, rabbit.Close()) })
		case err := <-stopped:
			return errors.Join(err, rabbit.Close())
		}
	}
	return nil
}

// stop ends the n oldest replicas.
func (s *service) stop(n int) error {
	failures := make([]error, n)
	var stopping sync.WaitGroup
	for i, stop := range s.stops[:n] {
		stopping.Go(func() { failures[i] = stop() })
	}
	stopping.Wait()
	s.stops = s.stops[n:]
	return errors.Join(failures...)
}

// rate prints the calls a second in a window that begins with a change, as a fraction of a limit.
func (s *service) rate(name string, limit float64, change func() error) error {
	before, began := s.calls.Load(), time.Now()
	if err := change(); err != nil {
		return err
	}
	time.Sleep(window - time.Since(began))
	fmt.Printf("  %-50s %7.2f× the limit\n", name, float64(s.calls.Load()-before)/time.Since(began).Seconds()/limit)
	return nil
}

// publish sends n messages, and waits until the last is confirmed.
func (b *bench) publish(exchange, key string, n int, next func(i int) amqp091.Publishing) error {
	connection, err := amqp091.Dial(b.node.URL())
	if err != nil {
		return err
	}
	defer connection.Close()
	channel, err := connection.Channel()
	if err == nil {
		err = channel.Confirm(false)
	}
	var confirm *amqp091.DeferredConfirmation
	for i := 0; i < n && err == nil; i++ {
		confirm, err = channel.PublishWithDeferredConfirm(exchange, key, false, false, next(i))
	}
	if err == nil && !confirm.Wait() {
		err = errors.New("the broker refused a message")
	}
	return err
}

func (s *service) fill(n int) error {
	return s.publish("", s.queue(0), n, func(int) amqp091.Publishing { return amqp091.Publishing{} })
}
