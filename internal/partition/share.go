package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/lock"
	"github.com/spillway/spillway/internal/topology"
)

const (
	// orphanAfter is how long a partition may lack a consumer before a replica takes it beyond its share,
	// and orphanKept how long that replica then gives up none.
	orphanAfter = 5 * time.Second
	orphanKept  = 15 * time.Second
)

// Share keeps one replica on its share of the partitions.
//
// Of n partitions, each of r replicas has n/r. The other n%r go to the replicas that get one of as many locks.
// A replica gives up what it has beyond that, and takes partitions that have no consumer until it has that many.
type Share struct {
	Config
	// Consume consumes one of so many partitions under its lock, until ctx ends or another has the lock. It returns when it has drained.
	Consume func(ctx context.Context, index, of int)
	// Paused reports whether this replica would handle nothing now. It then keeps what it has, and counts for no share.
	Paused func() bool

	trouble atomic.Pointer[error]

	// The rest belongs to Run.
	running sync.WaitGroup
	of      int
	tenures map[int]*tenure
	// presence has this replica's consumer on the queue that counts replicas, and extra the lock of number extraIndex.
	presence, extra *heldChannel
	extraIndex      int
	// freeSince is when each partition was first found without a consumer, at the latest search and all before it.
	freeSince             map[int]time.Time
	searchedAt, keepUntil time.Time
	// uncountedSince is when the replicas could no longer be counted, or zero.
	uncountedSince time.Time
}

// tenure is one call of Consume.
type tenure struct {
	giveUp  context.CancelFunc
	leaving bool
	ended   chan struct{}
}

// Health returns an error while the replica cannot tell what its share is.
func (s *Share) Health() error {
	if err := s.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

// Run returns when ctx has ended, and every partition has drained.
func (s *Share) Run(ctx context.Context) {
	defer s.running.Wait()
	defer s.withdraw()
	for reported := 0; ctx.Err() == nil; {
		s.note(ctx, s.balance(ctx))
		if mine := len(s.mine()); mine != reported {
			reported = mine
			s.Logger.Info("This replica's share of the partitions has changed", watermill.LogFields{"share": mine, "partitions": s.of})
		}
		s.awaitNextTurn(ctx)
	}
}

func (s *Share) awaitNextTurn(ctx context.Context) {
	due := time.After(PollInterval)
	for changed := s.Log.Changed(); s.Log.Layout().Partitions == s.of; changed = s.Log.Changed() {
		select {
		case <-changed:
		case <-due:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (s *Share) note(ctx context.Context, err error) {
	if err == nil || ctx.Err() != nil {
		s.trouble.Store(nil)
		return
	}
	err = fmt.Errorf("cannot share out the partitions of queue %q: %w", s.Plan.Queue, err)
	if s.trouble.Swap(&err) == nil {
		s.Logger.Error("Partitions cannot be shared out yet", err, nil)
	}
}

func (s *Share) balance(ctx context.Context) error {
	if of := s.Log.Layout().Partitions; of != s.of {
		s.giveUp(s.mine())
		s.of, s.tenures, s.freeSince = of, map[int]*tenure{}, nil
	}
	maps.DeleteFunc(s.tenures, func(_ int, t *tenure) bool { return flow.Closed(t.ended) })
	if s.Paused() || s.of == 0 && s.Plan.Partitions == 0 {
		s.withdraw()
		return nil
	}
	replicas, err := s.countReplicas(ctx)
	switch {
	case err != nil && !broker.IsRefusal(err):
		return err
	case replicas == 0:
		return cmp.Or(err, s.goOnUncounted(ctx))
	}
	s.uncountedSince = time.Time{}
	even, extras := s.of/replicas, s.of%replicas
	if s.extra.isOpen() && s.extraIndex >= extras {
		s.extra.close()
	}

	mine := s.mine()
	var free []int
	if len(mine) < even+min(extras, 1) || len(s.freeSince) > 0 || time.Since(s.searchedAt) > orphanAfter {
		if free, err = s.findFree(ctx); err != nil {
			return err
		}
	}
	if !s.extra.isOpen() && len(mine)+len(free) > even {
		if err := s.takeExtra(ctx, extras); err != nil {
			return err
		}
	}
	share := even
	if s.extra.isOpen() {
		share++
	}

	if len(mine) > share && time.Now().After(s.keepUntil) {
		s.giveUp(mine[share:])
	}
	s.takeFree(ctx, free, share-len(mine))
	return nil
}

// goOnUncounted is for a replica that cannot tell its share. It keeps what it has, and leaves no partition without a consumer.
func (s *Share) goOnUncounted(ctx context.Context) error {
	if s.uncountedSince.IsZero() {
		s.uncountedSince = time.Now()
	}
	if time.Since(s.uncountedSince) < orphanAfter {
		return nil
	}
	free, err := s.findFree(ctx)
	s.takeFree(ctx, free, 0)
	return cmp.Or(err, fmt.Errorf("queue %q, which counts the replicas, does not answer", s.Plan.Replicas().Queue))
}

// takeFree takes so many of the free partitions, and any orphans besides.
func (s *Share) takeFree(ctx context.Context, free []int, wanted int) {
	for i, index := range free {
		switch {
		case i < wanted:
			s.take(ctx, index)
		case time.Since(s.freeSince[index]) > orphanAfter:
			s.keepUntil = time.Now().Add(orphanKept)
			s.take(ctx, index)
		}
	}
}

// mine lists the partitions that this replica consumes, and is not giving up.
func (s *Share) mine() (indexes []int) {
	for index, t := range s.tenures {
		if !t.leaving {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	return indexes
}

func (s *Share) take(ctx context.Context, index int) {
	ctx, cancel := context.WithCancel(ctx)
	t, of := &tenure{giveUp: cancel, ended: make(chan struct{})}, s.of
	s.tenures[index] = t
	s.running.Go(func() {
		defer close(t.ended)
		defer cancel()
		s.Consume(ctx, index, of)
	})
}

func (s *Share) giveUp(indexes []int) {
	for _, index := range indexes {
		s.tenures[index].leaving = true
		s.tenures[index].giveUp()
	}
}

// findFree returns the partitions without a consumer, shuffled so that replicas seldom reach for the same one.
func (s *Share) findFree(ctx context.Context) (free []int, _ error) {
	since := map[int]time.Time{}
	for _, index := range rand.Perm(s.of) {
		if s.tenures[index] != nil {
			continue
		}
		state, err := s.Connection.Count(ctx, topology.PartitionName(s.Plan.Queue, index, s.of))
		switch {
		case broker.HasCode(err, amqp.NotFound):
			// The reader declares it again, or its node is down, or the layout has changed. The others must not wait for that.
		case err != nil:
			return nil, err
		case state.Consumers == 0:
			free = append(free, index)
			if since[index] = s.freeSince[index]; since[index].IsZero() {
				since[index] = time.Now()
			}
		}
	}
	s.freeSince, s.searchedAt = since, time.Now()
	return free, nil
}

// countReplicas makes sure that this one is among them. It returns 0 if the broker is too slow to tell.
func (s *Share) countReplicas(ctx context.Context) (_ int, err error) {
	queue := s.Plan.Replicas().Queue
	if !s.presence.isOpen() {
		if s.presence, err = s.hold(ctx, func(channel *amqp.Channel) error {
			_, err := channel.Consume(queue, "", true, false, false, false, nil)
			return err
		}); err != nil {
			return 0, err
		}
	}
	state, err := s.Connection.Count(ctx, queue)
	return state.Consumers, err
}

func (s *Share) takeExtra(ctx context.Context, extras int) (err error) {
	for _, s.extraIndex = range rand.Perm(extras) {
		name := fmt.Sprint(s.Plan.Queue, ".extra.", s.extraIndex)
		if s.extra, err = s.hold(ctx, func(channel *amqp.Channel) error { return lock.Take(channel, name) }); !errors.Is(err, lock.ErrTaken) {
			return err
		}
	}
	return nil
}

// withdraw stops this replica from counting for a share.
func (s *Share) withdraw() {
	s.presence.close()
	s.extra.close()
}

// heldChannel is a channel that is kept open for the sake of its one consumer. It may be nil.
type heldChannel struct {
	link      *broker.Link
	channel   *amqp.Channel
	cancelled chan string
}

func (s *Share) hold(ctx context.Context, consume func(*amqp.Channel) error) (*heldChannel, error) {
	link, err := s.Connection.Link(ctx)
	if err != nil {
		return nil, err
	}
	h := &heldChannel{link: link}
	if err := link.Bounded(func() (err error) {
		if h.channel, err = link.Channel(); err != nil {
			return err
		}
		h.cancelled = h.channel.NotifyCancel(make(chan string, 1))
		return consume(h.channel)
	}); err != nil {
		s.Connection.RenewIfRefused(ctx, link, err)
		return nil, err
	}
	return h, nil
}

// isOpen closes a channel whose consumer the broker has cancelled.
func (h *heldChannel) isOpen() bool {
	if h != nil && len(h.cancelled) > 0 {
		h.close()
	}
	return h != nil && !h.channel.IsClosed()
}

func (h *heldChannel) close() {
	if h != nil && !h.channel.IsClosed() {
		_ = h.link.Bounded(h.channel.Close)
	}
}
