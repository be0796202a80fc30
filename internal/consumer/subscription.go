// Package consumer is the intake of Spillway's subscriber. It consumes one queue
// for a Watermill router: concurrently, in order by key, across reconnects, and with a drain at the end.
package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/health"
)

// errStopping is no fault of the preset's while another subscription goes on.
var errStopping = broker.Mark(errors.New("shutting down"), health.ErrIdle)

// Subscription delivers a queue's messages until its context ends.
type Subscription struct {
	Config

	out chan *message.Message
	// These outlive a session, as handlers do.
	slots   chan struct{}
	keys    keys
	offsets offsets
	active  active
	running sync.WaitGroup
	// abandoned is closed when the drain stops waiting for handlers.
	abandoned chan struct{}

	sizing
	reconnecting
	// trouble is why there is no session, and unreadable why the next will not last.
	trouble    atomic.Pointer[error]
	unreadable health.Notice
	// resumedAt is when consuming last resumed after a loss.
	resumedAt atomic.Pointer[time.Time]
}

// Open starts consuming. The caller must then call run, which returns when ctx has ended and the drain is over.
func Open(ctx context.Context, config Config) (_ *Subscription, run func(), _ error) {
	s := &Subscription{
		Config:       config,
		out:          make(chan *message.Message),
		slots:        make(chan struct{}, config.Concurrency),
		abandoned:    make(chan struct{}),
		sizing:       sizing{sizeChanged: make(chan struct{}, 1)},
		reconnecting: reconnecting{connection: config.Connection},
	}
	first, err := s.openSession(ctx, config.Consume.Qos.PrefetchCount)
	switch {
	case broker.IsInExclusiveUse(err):
		s.standBy()
	case broker.IsUnreadable(err), errors.Is(err, amqp.ErrClosed):
		// A message in another subscription's queue can cost the shared connection, and must not keep this one from starting.
		s.noteFailure("Cannot start consuming yet", err)
		first = s.reopen(ctx)
	case err != nil:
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

// Health returns nil while messages can arrive, and while the subscription is paused or stands by.
func (s *Subscription) Health() error {
	cause := s.unreadable.Err()
	if trouble := s.trouble.Load(); cause == nil && trouble != nil {
		cause = *trouble
	}
	if cause != nil {
		return fmt.Errorf("not consuming from queue %q: %w", s.Queue.Queue, cause)
	}
	return nil
}

// run opens one session after another.
func (s *Subscription) run(ctx context.Context, current *session) {
	for ctx.Err() == nil {
		if current == nil {
			current = s.reopen(ctx)
			continue
		}
		switch cause := current.consume(); {
		case ctx.Err() != nil:
		case !errors.Is(cause, errResize):
			s.noteLoss(current, cause)
			current.close()
			current = nil
		case current.awaitWorkers(ctx):
			current.closeForSuccessor(ctx)
			current, s.failures = nil, 0
		}
	}

	s.trouble.Store(&errStopping)
	s.drain()
	if current != nil {
		// The workers have yet to give back what they were waiting for, and a stalled connection can hold them up.
		_ = current.link.Bounded(func() error { s.running.Wait(); return nil })
		current.close()
	}
	s.running.Wait()
	if s.connection != s.Connection {
		s.connection.Close()
	}
}

func (s *Subscription) drain() {
	select {
	case <-whenDone(&s.running):
	case <-s.CutShort:
	case <-time.After(s.DrainTimeout):
		s.Logger.Error("Handlers are still running, and their messages go back to the queue",
			fmt.Errorf("the drain timeout of %s has passed", s.DrainTimeout), nil)
	}
	close(s.abandoned)
}

func whenDone(group *sync.WaitGroup) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		group.Wait()
	}()
	return done
}
