package consumer

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/recoverer"
)

const (
	// settleDelay is how long the side queue waits for more arrivals. A crash before
	// they have all moved would be charged to the rest by a quorum work queue.
	settleDelay = 250 * time.Millisecond
	// pollInterval is how often it looks for what another process left behind, and gateTimeout how long
	// it holds up new handlers for the running ones to end, if it has to look without knowing the depth.
	pollInterval = 5 * time.Second
	gateTimeout  = 100 * time.Millisecond
	// stallNotice is how long a suspect holds up new handlers before the log says so.
	stallNotice = 5 * time.Second
	// reconnectGrace outlasts the time that a broker takes to notice a dead connection.
	reconnectGrace = 2 * time.Minute
)

// CrashLimit finds the message that keeps killing the process.
//
// A redelivered message may be the one, or may only have been prefetched beside it. It moves to a side queue, from
// which messages are fetched one at a time while no other handler runs. A redelivery from there is a crash of its own.
type CrashLimit struct {
	Limit int
	Gate  *Gate
	// MayCount is true if the user has the configure permission, which some brokers want for telling a queue's depth.
	MayCount bool
}

// suspects works off the side queue for one session.
type suspects struct {
	session *session
	queue   string
	channel *amqp.Channel
	arrived chan struct{}
}

func newSuspects(n *session) *suspects {
	return &suspects{session: n, queue: n.Queue.Suspects().Queue, arrived: make(chan struct{}, 1)}
}

// detain moves a delivery to the side queue if it is a suspect. If it cannot, the message had better run than block the queue.
func (s *suspects) detain(raw amqp.Delivery) bool {
	crashes, handedBack := raw.Headers[header.Crashes]
	if !raw.Redelivered && !handedBack {
		return false
	}
	s.announce()
	defer s.announce()
	if err := s.session.undispatched(raw).Detain(context.Background(), header.Count(crashes)); err != nil {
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
	err := n.link.Bounded(func() (err error) {
		s.channel, err = n.link.Channel()
		return err
	})
	if err == nil {
		defer n.link.Bounded(s.channel.Close) //nolint:errcheck // It may be dead.
		go s.watch(s.channel.NotifyClose(make(chan *amqp.Error, 1)))
		err = s.poll()
	}
	if err != nil {
		n.lose(fmt.Errorf("side queue %q: %w", s.queue, err))
	}
}

// watch notices a consumer timeout while a suspect runs.
func (s *suspects) watch(closed <-chan *amqp.Error) {
	if reason := <-closed; reason != nil {
		s.session.lose(fmt.Errorf("side queue %q: %w", s.queue, reason))
	}
}

func (s *suspects) poll() error {
	timer := time.NewTimer(settleDelay)
	defer timer.Stop()
	for expected := true; ; {
		select {
		case <-s.session.intake.Done():
			return nil
		case <-s.arrived:
			expected = true
			timer.Reset(settleDelay)
		case <-timer.C:
			more, err := s.tryNext(expected)
			if err != nil {
				return err
			}
			if expected = more; more {
				timer.Reset(0)
			} else {
				timer.Reset(pollInterval)
			}
		}
	}
}

// tryNext runs the next suspect, if there is one. It holds the gate from before the fetch until the broker has
// the ack, but for the suspect's own waits, so that no other handler can crash while the message is unsettled.
func (s *suspects) tryNext(expected bool) (more bool, err error) {
	n := s.session
	wait := n.intake
	if n.CrashLimit.MayCount {
		if depth, err := s.depth(); depth == 0 {
			return false, err
		}
	} else if !expected {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(wait, gateTimeout)
		defer cancel()
	}
	if !s.enterAlone(wait) {
		return false, nil
	}
	d := n.newDelivery(amqp.Delivery{})
	d.suspect, d.placed, d.Alone = true, true, true
	defer d.finish()

	var found bool
	err = n.link.Bounded(func() (err error) {
		d.Raw, found, err = s.channel.Get(s.queue, false)
		return err
	})
	if err != nil || !found {
		return false, err
	}
	if more, err = s.try(d); err != nil {
		return false, err
	}
	return more, n.link.Bounded(func() error {
		if err := s.channel.Ack(d.Raw.DeliveryTag, false); err != nil {
			return err
		}
		// An ack has no reply, but this does, and it comes after.
		return s.channel.Qos(1, 0, false)
	})
}

// enterAlone waits for the running handlers to end. No new one starts meanwhile, on any queue.
func (s *suspects) enterAlone(ctx context.Context) bool {
	n := s.session
	defer time.AfterFunc(stallNotice, func() {
		n.Logger.Info("No handler starts until the running ones have ended, because a redelivered message has to run alone", nil)
	}).Stop()
	return n.CrashLimit.Gate.enter(ctx, alone) == nil
}

func (s *suspects) depth() (int, error) {
	var queue amqp.Queue
	err := s.session.link.Bounded(func() (err error) {
		queue, err = s.channel.QueueDeclarePassive(s.queue, true, false, false, false, nil)
		return err
	})
	return queue.Messages, err
}

// try returns a nil error when the delivery has been handled or copied, and may be acked.
func (s *suspects) try(d *delivery) (more bool, _ error) {
	n, ctx := s.session, context.Background()
	crashes := header.Count(d.Raw.Headers[header.Crashes])
	// What a lost connection returned to the queue looks the same as what a crash did.
	resumedAt := n.resumedAt.Load()
	if d.Raw.Redelivered && (resumedAt == nil || time.Since(*resumedAt) > reconnectGrace) {
		return true, d.Detain(ctx, crashes+1)
	}
	// Only a delivery shows that this is not the standby of a single active consumer. Whoever gets this one is active.
	if !n.receivedAny.Load() {
		if d.HandBack(ctx, crashes) == nil {
			return false, nil
		}
		return false, d.Detain(ctx, crashes)
	}

	d.Raw.Redelivered = true
	if crashes >= n.CrashLimit.Limit {
		d.Fault = flow.Fault{Kind: recoverer.Crash, Err: fmt.Errorf(
			"crash limit reached: the process died %d time(s) while this message ran alone", crashes)}
	}
	d.Decode(n.Marshaler)
	switch v := n.deliver(d); {
	case v == ack:
		return true, nil
	case s.channel.IsClosed():
		return false, amqp.ErrClosed
	case v == requeue && crashes < n.CrashLimit.Limit && d.Renew(ctx) == nil:
		return true, nil
	}
	return true, d.Detain(ctx, crashes)
}
