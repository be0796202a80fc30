package consumer

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
)

const (
	// lull is how long the side queue waits for more arrivals. A crash before
	// they have all moved would be charged to the rest by a quorum work queue.
	lull = 250 * time.Millisecond
	// patrol is how often it looks for what another process left behind, and patience how long it
	// holds up new handlers for the running ones to end, if it has to look without knowing the depth.
	patrol   = 5 * time.Second
	patience = 100 * time.Millisecond
	// amnesty outlasts the time that a broker takes to notice a dead connection.
	amnesty = 2 * time.Minute
)

// CrashLimit finds the message that keeps killing the process.
//
// A redelivered message may be the one, or may only have been prefetched beside it. It moves to a side queue, from
// which messages are fetched one at a time while no other handler runs. A redelivery from there is a crash of its own.
type CrashLimit struct {
	Limit int
	Queue string
	Gate  *Gate
	// MayCount is true if the user has the configure permission, which some brokers want for telling a queue's depth.
	MayCount bool
	// Detain publishes a confirmed copy of a delivery to Queue, with its count of crashes.
	Detain func(d amqp.Delivery, crashes int) error
}

// suspects works off the side queue for one session.
type suspects struct {
	session *session
	channel *amqp.Channel
	arrived chan struct{}
}

func openSuspects(n *session) (*suspects, error) {
	channel, err := n.link.Channel()
	return &suspects{session: n, channel: channel, arrived: make(chan struct{}, 1)}, err
}

// detain moves a delivery to the side queue. If it cannot, the message had better run than block the queue.
func (s *suspects) detain(delivery amqp.Delivery) bool {
	s.announce()
	defer s.announce()
	if err := s.session.CrashLimit.Detain(delivery, 0); err != nil {
		s.session.Logger.Error("A redelivered message runs without the crash limit", err, nil)
		return false
	}
	return true
}

func (s *suspects) announce() {
	select {
	case s.arrived <- struct{}{}:
	default:
	}
}

func (s *suspects) run() {
	n := s.session
	defer s.channel.Close()
	timer := time.NewTimer(lull)
	defer timer.Stop()
	for expected := true; ; {
		select {
		case <-n.intake.Done():
			return
		case <-s.arrived:
			expected = true
			timer.Reset(lull)
		case <-timer.C:
			found, err := s.tryNext(expected)
			if err != nil {
				n.fail(fmt.Errorf("side queue %q: %w", n.CrashLimit.Queue, err))
				return
			}
			if expected = found; found {
				timer.Reset(0)
			} else {
				timer.Reset(patrol)
			}
		}
	}
}

// tryNext runs the next suspect, if there is one. It holds the gate from before the fetch until
// the broker has the ack, so that no other handler can crash while the message is unsettled.
func (s *suspects) tryNext(expected bool) (found bool, err error) {
	n := s.session
	wait := n.intake
	if n.CrashLimit.MayCount {
		if depth, err := s.depth(); depth == 0 {
			return false, err
		}
	} else if !expected {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(wait, patience)
		defer cancel()
	}
	if gaveUp := n.CrashLimit.Gate.enter(wait, alone); gaveUp != nil {
		return false, nil
	}
	defer n.CrashLimit.Gate.leave(alone)

	var delivery amqp.Delivery
	err = n.link.Bounded(func() (err error) {
		delivery, found, err = s.channel.Get(n.CrashLimit.Queue, false)
		return err
	})
	if err != nil || !found {
		return false, err
	}
	if err := s.try(delivery); err != nil {
		return true, err
	}
	return true, n.link.Bounded(func() error {
		if err := delivery.Ack(false); err != nil {
			return err
		}
		// An ack has no reply, but this does, and it comes after.
		return s.channel.Qos(1, 0, false)
	})
}

func (s *suspects) depth() (int, error) {
	var queue amqp.Queue
	err := s.session.link.Bounded(func() (err error) {
		queue, err = s.channel.QueueDeclarePassive(s.session.CrashLimit.Queue, true, false, false, false, nil)
		return err
	})
	return queue.Messages, err
}

// try returns nil when the delivery has been handled or copied, and may be acked.
func (s *suspects) try(delivery amqp.Delivery) error {
	n := s.session
	crashes := header.Count(delivery.Headers[header.Crashes])
	// What a lost connection returned to the queue looks the same as what a crash did.
	resumedAt := n.resumedAt.Load()
	if delivery.Redelivered && (resumedAt == nil || time.Since(*resumedAt) > amnesty) {
		return n.CrashLimit.Detain(delivery, crashes+1)
	}

	d := &Delivery{Delivery: delivery, Suspect: true}
	d.Redelivered = true
	if crashes >= n.CrashLimit.Limit {
		d.Crashes = crashes
	}
	n.dispatch(d)
	v := d.await(n.abandoned)
	d.finish(n.abandoned)
	switch {
	case v == ack:
		return nil
	case s.channel.IsClosed():
		return amqp.ErrClosed
	case v == requeue && d.Crashes == 0:
		return n.ToTail(delivery)
	}
	return n.CrashLimit.Detain(delivery, crashes)
}
