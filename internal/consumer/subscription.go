// Package consumer is the intake of Spillway's subscriber. It brings a queue's messages to the scheduler, takes those
// that may run to a Watermill router, and sends their verdicts: across reconnects, and with a drain at the end.
//
// A Subscription has feeds, each of which consumes one AMQP queue. A feed has one session after another, each on a channel of its own.
package consumer

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/scheduler"
)

// Subscription delivers a queue's messages until its context ends.
type Subscription struct {
	Config

	out       chan *message.Message
	scheduled *scheduler.Queue
	main      *feed
	keyList
	partitions partitions

	// keyMissing and keyMisspelt are set once the log has told of such a message.
	keyMissing, keyMisspelt atomic.Bool
}

// Open starts consuming. The caller must then call run, which returns when ctx has ended and the drain is over.
func Open(ctx context.Context, config Config) (_ *Subscription, run func(), _ error) {
	s := &Subscription{Config: config, out: make(chan *message.Message), keyList: keyList{reserved: map[string]bool{}}}
	s.scheduled = config.Pipeline.Scheduler.NewQueue(scheduler.QueueConfig{
		Name: config.Queue.Queue, Concurrency: config.Concurrency, Ordered: config.OrderBy != nil, Gated: config.CrashLimit > 0,
	})
	s.main = s.newFeed(config.Queue.Queue, config.Consume.Qos.PrefetchCount, s.prepareQueue)
	s.partitions.listOpened = make(chan struct{})
	if config.Queue.Partitions > 0 {
		s.main.fullPrefetch = max(s.main.fullPrefetch, readerPrefetch)
	}
	first, err := s.main.open(ctx)
	if err != nil {
		s.scheduled.Close()
		s.closeKeyLog()
		return nil, nil, err
	}
	if first == nil {
		s.main.offsets.noteLateStart()
	}
	if config.CrashLimit > 0 && config.Queue.Ordered && config.Queue.HoldKeys == 0 {
		s.Logger.Error("The crash limit has no effect on this queue", errors.New("an ordered queue needs hold-keys for that"), nil)
	}
	leave := config.Group.join(ctx)
	return s, func() {
		defer close(s.out)
		defer leave()
		defer s.scheduled.Close()
		defer s.closeKeyLog()
		defer s.partitions.start(ctx)()
		s.main.run(ctx, first)
	}, nil
}

// Messages is closed only when the drain is over, because the router then closes the handler's publisher.
func (s *Subscription) Messages() <-chan *message.Message { return s.out }

// Health returns nil while messages can arrive, and while the subscription is paused or stands by.
func (s *Subscription) Health() error {
	return errors.Join(s.main.health(), s.keysHealth(), s.partitions.health())
}
