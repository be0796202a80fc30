package consumer

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/pipeline"
)

const (
	// settleDelay is how long the side queue waits for more arrivals. A crash before
	// they have all moved would be charged to the rest by a quorum work queue.
	settleDelay = 250 * time.Millisecond
	// pollInterval is how often it looks for what another process left behind, and gateTimeout how long
	// it holds up new handlers for the running ones to end, if it has to look without knowing the depth.
	pollInterval = 5 * time.Second
	gateTimeout  = 100 * time.Millisecond
	// reconnectGrace outlasts the time that a broker takes to notice a dead connection.
	reconnectGrace = 2 * time.Minute
)

// suspects finds the message that keeps killing the process.
//
// A redelivered message may be the one, or may only have been prefetched beside it. It moves to a side queue, from
// which messages are fetched one at a time while no other handler runs. A redelivery from there is a crash of its own.
type suspects struct {
	session *session
	queue   string
	channel *amqp.Channel
	arrived chan struct{}
}

func newSuspects(n *session) *suspects {
	return &suspects{session: n, queue: n.Queue.Suspects().Queue, arrived: make(chan struct{}, 1)}
}

func isSuspect(raw *amqp.Delivery) bool {
	_, handedBack := raw.Headers[header.Crashes]
	return raw.Redelivered || handedBack
}

// detain moves a delivery to the side queue if it is a suspect. If it cannot, the message had better run than block the queue.
func (s *suspects) detain(raw *amqp.Delivery) bool {
	if !isSuspect(raw) {
		return false
	}
	s.announce()
	defer s.announce()
	d := &pipeline.Delivery{Raw: *raw, Queue: s.session.Queue}
	if err := d.Detain(context.Background(), header.Count(raw.Headers[header.Crashes])); err != nil {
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
	for n := s.session; ; {
		select {
		case <-n.intake.Done():
			return nil
		case <-s.arrived:
			n.noSuspectsExpected.Store(false)
			timer.Reset(settleDelay)
		case <-timer.C:
			more, err := s.tryNext(!n.noSuspectsExpected.Load())
			if err != nil {
				return err
			}
			if n.noSuspectsExpected.Store(!more && n.intake.Err() == nil); more {
				timer.Reset(0)
			} else {
				timer.Reset(pollInterval)
			}
		}
	}
}

// tryNext runs the next suspect, if there is one. Its job has the only slot from before the fetch until the broker has
// the ack, but for the suspect's own waits, so that no other handler can crash while the message is unsettled.
func (s *suspects) tryNext(expected bool) (more bool, err error) {
	n := s.session
	wait := n.intake
	if n.MayCount {
		if depth, err := s.depth(); depth == 0 {
			return false, err
		}
	} else if !expected {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(wait, gateTimeout)
		defer cancel()
	}
	d := n.newDelivery(&amqp.Delivery{})
	// The side queue would drop a message that is rejected.
	d.job.Suspect, d.OnOwnChannel = true, false
	if !n.source.Arrive(&d.job) || !d.job.AwaitDispatch(wait.Done()) {
		return false, nil
	}
	defer func() {
		d.job.Leave(n.abandoned)
		d.cancel()
	}()

	var found bool
	err = n.link.Bounded(func() (err error) {
		d.Raw, found, err = s.channel.Get(s.queue, false)
		return err
	})
	if err != nil || !found {
		return false, err
	}
	d.noteArrival()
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
	if d.Raw.Redelivered && !n.hasJustReconnected() {
		return true, d.Detain(ctx, crashes+1)
	}
	// Only a delivery shows that this is not the standby of a single active consumer. A copy in the work queue goes to the active one.
	if !n.receivedAny.Load() {
		if d.HandBack(ctx, crashes) == nil {
			return false, nil
		}
		return false, d.Detain(ctx, crashes)
	}

	d.Raw.Redelivered = true
	if crashes >= n.CrashLimit {
		d.Fault = crashFault(crashes)
	}
	switch v := d.deliver(); {
	case v == ack:
		return true, nil
	case s.channel.IsClosed():
		return false, amqp.ErrClosed
	case v == requeue && crashes < n.CrashLimit && d.Renew(ctx) == nil:
		return true, nil
	}
	return true, d.Detain(ctx, crashes)
}
