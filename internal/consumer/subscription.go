// Package consumer consumes one queue for a Watermill router: concurrently, across reconnects, and with a drain at the end.
package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
)

var errStopping = errors.New("shutting down")

// Config describes a Subscription.
type Config struct {
	Connection *broker.Connection
	Reconnect  backoff.Exponential
	Logger     watermill.LoggerAdapter
	Group      *Group

	// These are the arguments of basic.consume and basic.qos.
	Queue, Tag             string
	Exclusive, NoLocal     bool
	Arguments              amqp.Table
	Prefetch, PrefetchSize int
	GlobalPrefetch         bool

	Concurrency  int
	DrainTimeout time.Duration
	// CutShort ends a drain at once.
	CutShort <-chan struct{}

	// Declare is called before consuming starts, and each time that it starts again.
	Declare func(*amqp.Channel) error
	// Decode returns the message for a delivery, with a context derived from ctx. An error requeues it.
	Decode func(ctx context.Context, d *Delivery) (*message.Message, error)

	// ToTail publishes a confirmed copy of a delivery to the tail of the queue.
	ToTail func(amqp.Delivery) error
	// NearLimit reports whether a delivery has been returned so often that the broker may soon drop it.
	NearLimit func(amqp.Delivery) bool

	// CrashLimit is nil if that is off.
	CrashLimit *CrashLimit
}

// Subscription delivers a queue's messages until its context ends.
type Subscription struct {
	Config

	out chan *message.Message
	// slots outlive a session, as handlers do.
	slots   chan struct{}
	running sync.WaitGroup
	// abandoned is closed when the drain stops waiting for handlers.
	abandoned chan struct{}
	trouble   atomic.Pointer[error]
	// resumedAt is when consuming last resumed after a loss.
	resumedAt atomic.Pointer[time.Time]
}

// Open starts consuming. The caller must then call run, which returns when ctx has ended and the drain is over.
func Open(ctx context.Context, config Config) (_ *Subscription, run func(), _ error) {
	s := &Subscription{
		Config:    config,
		out:       make(chan *message.Message),
		slots:     make(chan struct{}, config.Concurrency),
		abandoned: make(chan struct{}),
	}
	first, err := s.openSession(ctx)
	if err != nil {
		return nil, nil, err
	}
	leave := config.Group.join(ctx)
	return s, func() {
		defer close(s.out)
		defer leave()
		s.run(ctx, first)
	}, nil
}

// Messages is closed only when the drain is over, because the router then closes the handler's publisher.
func (s *Subscription) Messages() <-chan *message.Message { return s.out }

// Health returns nil while messages can arrive.
func (s *Subscription) Health() error {
	if trouble := s.trouble.Load(); trouble != nil {
		return fmt.Errorf("not consuming from queue %q: %w", s.Queue, *trouble)
	}
	return nil
}

func (s *Subscription) run(ctx context.Context, current *session) {
	for current != nil {
		cause := current.consume()
		if ctx.Err() != nil {
			break
		}
		s.trouble.Store(&cause)
		s.Logger.Error("Consuming has stopped, and will resume", cause, nil)
		current.close()
		current = s.reopen(ctx)
	}
	s.trouble.Store(&errStopping)
	s.drain()
	if current != nil {
		// The workers have yet to give back what they were waiting for, and a stalled connection can hold them up.
		_ = current.link.Bounded(func() error { s.running.Wait(); return nil })
		current.close()
	}
	s.running.Wait()
}

// reopen returns nil if ctx ends first.
func (s *Subscription) reopen(ctx context.Context) *session {
	var logged string
	for failures := 1; ; failures++ {
		select {
		case <-time.After(s.Reconnect.After(failures)):
		case <-ctx.Done():
			return nil
		}
		next, err := s.openSession(ctx)
		if err == nil {
			now := time.Now()
			s.resumedAt.Store(&now)
			s.trouble.Store(nil)
			s.Logger.Info("Consuming has resumed", nil)
			return next
		}
		s.trouble.Store(&err)
		if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			s.Logger.Error("Cannot resume consuming yet", err, nil)
		}
	}
}

func (s *Subscription) drain() {
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		s.running.Wait()
	}()
	select {
	case <-finished:
	case <-s.CutShort:
	case <-time.After(s.DrainTimeout):
		s.Logger.Error("Handlers are still running, and their messages go back to the queue",
			fmt.Errorf("the drain timeout of %s has passed", s.DrainTimeout), nil)
	}
	close(s.abandoned)
}
