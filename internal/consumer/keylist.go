package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/keylog"
	"github.com/spillway/spillway/internal/topology"
)

// keyList is what all of a subscription's feeds know of held keys.
type keyList struct {
	// keyLog is nil until prepare has opened it, and stays so for a queue that has never had held keys or partitions.
	keyLog atomic.Pointer[keylog.Log]
	// toldOfHolds is set once the log has said that keys are held although the setting is off.
	toldOfHolds atomic.Bool
	// releases has the health of the feeds that bring the later messages of keys that are being released.
	releases health.Registry
	trials   trials

	// reserved has the digests of the keys that are about to be held.
	reserving sync.Mutex
	reserved  map[string]bool
}

// prepareQueue is Config.Prepare, after which it opens the list of keys. Until there is one, it looks each time: another replica may make it.
func (s *Subscription) prepareQueue(ctx context.Context, channel topology.OnChannel) error {
	if err := s.Prepare(ctx, channel); err != nil || s.keyLog.Load() != nil {
		return err
	}
	if wanted, err := s.hasKeyLog(ctx); err != nil || !wanted {
		return err
	}
	if err := s.checkPartitions(ctx); err != nil {
		return err
	}
	log, err := keylog.Open(ctx, s.KeyLog)
	if err != nil {
		return err
	}
	s.keyLog.Store(log)
	s.preparePartitions(log)
	s.noteUnwantedHolds()
	return nil
}

func (s *Subscription) noteUnwantedHolds() {
	if held := s.keyLog.Load().Len(); held > 0 && s.Queue.Ordered && s.Queue.HoldKeys == 0 && !s.toldOfHolds.Swap(true) {
		s.Logger.Error("Keys are held, although hold-keys is off",
			fmt.Errorf("%d stay held until their messages are replayed, dropped or released: see spillway keys", held), nil)
	}
}

// hasKeyLog also finds a list that earlier settings have left behind.
func (s *Subscription) hasKeyLog(ctx context.Context) (bool, error) {
	if s.Queue.UsesKeyLog() || !s.Queue.Ordered || s.Queue.IsStream() || len(s.KeyLog.Stream) > 255 {
		return s.Queue.UsesKeyLog(), nil
	}
	err := s.Connection.Do(ctx, func(channel *amqp.Channel) error {
		_, err := channel.QueueDeclarePassive(s.KeyLog.Stream, true, false, false, false, nil)
		return err
	})
	if broker.HasCode(err, amqp.NotFound) || broker.HasCode(err, amqp.AccessRefused) {
		return false, nil
	}
	return err == nil, err
}

func (s *Subscription) closeKeyLog() {
	if log := s.keyLog.Load(); log != nil {
		log.Close()
	}
}

func (s *Subscription) keysHealth() error {
	log := s.keyLog.Load()
	if log == nil {
		return nil
	}
	releases := s.releases.Err()
	if errors.Is(releases, health.ErrIdle) {
		releases = nil
	}
	return errors.Join(log.Health(), releases)
}

// checkHoldLimit returns an error if the key with this digest is not held, and there is no room for it. Otherwise it can reserve that room.
func (s *Subscription) checkHoldLimit(digest string, limit int, reserve bool) error {
	s.reserving.Lock()
	defer s.reserving.Unlock()
	if !s.hasRoomFor(digest, limit) {
		return fmt.Errorf("queue %q has reached its hold-keys of %d: raise that, replay, drop or release what spillway keys lists, or park the probe",
			s.Queue.Queue, s.Queue.HoldKeys)
	}
	if reserve {
		s.reserved[digest] = true
	}
	return nil
}

// hasRoomFor leaves a replayed culprit out of hold-keys: the pause at the limit would keep it behind the backlog for good.
func (s *Subscription) hasRoomFor(digest string, limit int) bool {
	log := s.keyLog.Load()
	if s.reserved[digest] || log.Len()+len(s.reserved) < limit {
		return true
	}
	counted, replayed := len(s.reserved), 0
	for _, hold := range log.Holds() {
		switch {
		case hold.Digest == digest:
			return true
		case s.reserved[hold.Digest]:
		case hold.State == keylog.Parked, hold.State == keylog.Waiting:
			counted++
		case hold.State == keylog.Replayed:
			replayed++
		}
	}
	return counted < limit && counted+replayed < keylog.MaxHolds
}

func (s *Subscription) unreserve(digest string) {
	s.reserving.Lock()
	defer s.reserving.Unlock()
	delete(s.reserved, digest)
}
