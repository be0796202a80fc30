package consumer

import (
	"context"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/spillway/spillway/internal/header"
)

const (
	// lull is how long the side queue waits for more arrivals. A crash before
	// they have all moved would be charged to the rest by a quorum work queue.
	lull = 250 * time.Millisecond
	// patrol is how often it looks for what another process left behind, and
	// patience how long it then holds up new handlers for the running ones to end.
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
	// Detain publishes a confirmed copy of a delivery to Queue, with its count of crashes.
	Detain func(d amqp.Delivery, crashes int) error
}

// Gate lets either any number of ordinary handlers run, or one suspect.
type Gate struct{ places *semaphore.Weighted }

// NewGate returns a Gate for all the subscriptions of a process.
func NewGate() *Gate { return &Gate{semaphore.NewWeighted(math.MaxInt64)} }

func (g *Gate) share(ctx context.Context) (leave func(), err error) { return g.enter(ctx, 1) }

func (g *Gate) monopolise(ctx context.Context) (leave func(), err error) {
	return g.enter(ctx, math.MaxInt64)
}

func (g *Gate) enter(ctx context.Context, places int64) (leave func(), err error) {
	return func() { g.places.Release(places) }, g.places.Acquire(ctx, places)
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
	if !expected {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(wait, patience)
		defer cancel()
	}
	leave, gaveUp := n.CrashLimit.Gate.monopolise(wait)
	if gaveUp != nil {
		return false, nil
	}
	defer leave()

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

// try returns nil when the delivery has been handled or copied, and may be acked.
func (s *suspects) try(delivery amqp.Delivery) error {
	n := s.session
	crashes := header.Count(delivery.Headers[header.Crashes])
	// What a lost connection returned to the queue looks the same as what a crash did.
	resumedAt := n.resumedAt.Load()
	if delivery.Redelivered && (resumedAt == nil || time.Since(*resumedAt) > amnesty) {
		return n.CrashLimit.Detain(delivery, crashes+1)
	}

	finished := make(chan struct{})
	d := &Delivery{Delivery: delivery, Suspect: true, vacate: func() { close(finished) }}
	d.Redelivered = true
	if crashes >= n.CrashLimit.Limit {
		d.Crashes = crashes
	}
	verdicts := make(chan verdict, 1)
	n.dispatch(d, func(v verdict) { verdicts <- v })
	v := <-verdicts
	<-finished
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
