package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/keylog"
	"github.com/spillway/spillway/internal/partition"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/internal/topology"
)

const (
	// readerPrefetch is the least prefetch of the reader, whose rate is the prefetch over the time of a confirm.
	readerPrefetch = 250
	// markerPoll is how often a marker looks whether the messages ahead of it are settled.
	markerPoll = 20 * time.Millisecond
)

// errNotRunning puts off a change of the layout, which waits for handlers, until Open has returned.
var errNotRunning = errors.New("the subscription does not run yet")

// partitions is the part of a subscription that consumes this replica's share of them. Its main feed is the reader, or stands by for that.
//
// Every queue with a list of keys has this part, whatever the settings say: another replica's may ask for partitions, or earlier ones have.
type partitions struct {
	// share is set, and listOpened closed, once the list of keys is open.
	share      atomic.Pointer[partition.Share]
	listOpened chan struct{}
	isRunning  atomic.Bool
	// reader is nil unless this replica moves the work queue's messages.
	reader atomic.Pointer[partition.Reader]

	mu    sync.Mutex
	feeds []*feed
}

// checkPartitions makes the start fail if the service may not declare its partitions, and nobody has.
func (s *Subscription) checkPartitions(ctx context.Context) error {
	if s.Queue.Partitions == 0 || s.Declarer.MayDeclare() {
		return nil
	}
	wanted := s.Queue.AllPartitions(s.Queue.Partitions)
	defer s.Declarer.Forget(wanted...)
	return s.Declarer.Provide(ctx, wanted...)
}

func (s *Subscription) preparePartitions(log *keylog.Log) {
	s.partitions.share.Store(&partition.Share{
		Config: partition.Config{
			Plan: s.Queue.Plan, Log: log, Connection: s.Connection, Declarer: s.Declarer, Mover: s.Mover, Retry: s.Reconnect, Logger: s.Logger,
		},
		Consume: s.consumePartition,
		Paused:  func() bool { return s.scheduled.Load().Demand == scheduler.None },
	})
	close(s.partitions.listOpened)
}

// start keeps the replica on its share until ctx ends. wait then returns when the partitions have drained.
func (p *partitions) start(ctx context.Context) (wait func()) {
	p.isRunning.Store(true)
	var running sync.WaitGroup
	running.Go(func() {
		select {
		case <-p.listOpened:
			p.share.Load().Run(ctx)
		case <-ctx.Done():
		}
	})
	return running.Wait
}

// consumePartition returns when ctx has ended or another replica has the partition, and the drain is over.
func (s *Subscription) consumePartition(ctx context.Context, index, of int) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The prefetch does not depend on the share, because changing it would give messages back.
	prefetch := max(s.Consume.Qos.PrefetchCount/of, s.Concurrency)
	f := s.newFeed(topology.PartitionName(s.Queue.Queue, index, of), prefetch, func(context.Context, topology.OnChannel) error { return nil })
	f.forwarded, f.yield, f.keys = true, cancel, keylog.Partition{Index: index, Of: of}
	defer s.partitions.list(f)()
	f.run(ctx, nil)
}

func (p *partitions) list(f *feed) (unlist func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.feeds = append(p.feeds, f)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.feeds = slices.DeleteFunc(p.feeds, func(other *feed) bool { return other == f })
	}
}

// activeFeeds leaves out those that are giving up their partition.
func (p *partitions) activeFeeds() []*feed {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.feeds), func(f *feed) bool { return errors.Is(f.health(), health.ErrIdle) })
}

// health has the first feed's trouble only, since a lost connection is every feed's.
func (p *partitions) health() error {
	share := p.share.Load()
	if share == nil {
		return nil
	}
	troubles := []error{share.Health()}
	if reader := p.reader.Load(); reader != nil {
		troubles = append(troubles, reader.Health())
	}
	for _, f := range p.activeFeeds() {
		if err := f.health(); err != nil && !errors.Is(err, health.ErrIdle) {
			return errors.Join(append(troubles, err)...)
		}
	}
	return errors.Join(troubles...)
}

// takeOver makes a session that has the work queue's lock the reader, if there are partitions.
func (n *session) takeOver(ctx context.Context) (err error) {
	p := &n.partitions
	share := p.share.Load()
	if share == nil {
		return nil
	}
	if err := share.Log.Sync(ctx); err != nil || n.Queue.Partitions == 0 && share.Log.Layout().Partitions == 0 {
		return err
	}
	if !p.isRunning.Load() {
		return errNotRunning
	}
	// A change of the layout can take long, and is no fault of health.
	n.trouble.Store(nil)
	tenure, end := context.WithCancelCause(ctx)
	closed := n.channel.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		<-closed
		end(fmt.Errorf("the lock of queue %q was lost: %w", n.name, amqp.ErrClosed))
	}()
	if n.reader, err = partition.TakeOver(tenure, share.Config, n.onChannel); err != nil {
		if tenure.Err() != nil {
			return context.Cause(tenure)
		}
		return err
	}
	reader := n.reader
	p.reader.Store(reader)
	context.AfterFunc(tenure, func() { p.reader.CompareAndSwap(reader, nil) })
	return nil
}

// forward is what the reader does with a delivery, in place of bringing it to the scheduler.
func (n *session) forward(raw *amqp.Delivery) {
	var key string
	if n.OrderBy != nil {
		d := n.newDelivery(raw)
		d.Decode(n.Marshaler)
		key = d.Key(n.OrderBy, n.Marshaler)
	}
	n.busy.Add(1)
	n.reader.Forward(n.intake, raw, key, func(moved bool) {
		defer n.busy.Done()
		if !moved {
			n.keep(*raw)
			return
		}
		n.acks.ack(raw.DeliveryTag)
		n.countSettled()
		n.settledAny.Store(true)
	})
}

// answerMarker tells the reader once all that came before a marker is settled. If the session ends first, the marker goes back with the rest.
func (n *session) answerMarker(raw *amqp.Delivery, token string) {
	tag := raw.DeliveryTag
	// A quorum queue can return a marker ahead of messages that were before it. The reader sends another.
	if raw.Redelivered {
		n.acks.ack(tag)
		return
	}
	n.busy.Go(func() {
		for !n.acks.isOldest(tag) {
			if !flow.Sleep(markerPoll, n.intake.Done()) {
				return
			}
		}
		n.acks.flush()
		for failures := 1; n.keyLog.Load().Signal(n.intake, token) != nil; failures++ {
			// The reader's log tells of the wait.
			if !flow.Sleep(n.Reconnect.After(failures), n.intake.Done()) {
				return
			}
		}
		n.acks.ack(tag)
	})
}
