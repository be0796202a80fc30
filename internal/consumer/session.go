package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
)

var errCancelled = errors.New("the broker cancelled the consumer")

// session is the life of one channel. A verdict goes to the session of its delivery, and so dies with it.
type session struct {
	*Subscription

	link       *broker.Link
	channel    *amqp.Channel
	tag        string
	deliveries <-chan amqp.Delivery
	acks       *acks
	suspects   *suspects

	// intake ends when a drain begins, and alive, the parent of handlers' contexts, when it is over.
	// Both end when the channel dies.
	intake, alive context.Context
	stopIntake    context.CancelCauseFunc
	kill          context.CancelFunc

	mu        sync.Mutex
	unhandled []amqp.Delivery
}

func (s *Subscription) openSession(ctx context.Context) (*session, error) {
	link, err := s.Connection.Link(ctx)
	if err != nil {
		return nil, err
	}
	n := &session{Subscription: s, link: link, tag: cmp.Or(s.Tag, "spillway-"+watermill.NewShortUUID())}
	if err := link.Bounded(func() (err error) {
		n.channel, err = link.Channel()
		return err
	}); err != nil {
		return nil, err
	}
	closed := n.channel.NotifyClose(make(chan *amqp.Error, 1))
	cancelled := n.channel.NotifyCancel(make(chan string, 1))
	if err = n.Declare(n.channel); err == nil {
		err = link.Bounded(n.start)
	}
	if err != nil {
		_ = link.Bounded(n.channel.Close)
		return nil, err
	}

	n.acks = newAcks(n.channel, s.Prefetch)
	n.intake, n.stopIntake = context.WithCancelCause(ctx)
	n.alive, n.kill = context.WithCancel(context.WithoutCancel(ctx))
	go n.watch(closed, cancelled)
	if n.suspects != nil {
		n.running.Go(n.suspects.run)
	}
	return n, nil
}

func (n *session) start() (err error) {
	if err := n.channel.Qos(n.Prefetch, n.PrefetchSize, n.GlobalPrefetch); err != nil {
		return fmt.Errorf("cannot set the prefetch: %w", err)
	}
	n.deliveries, err = n.channel.Consume(n.Queue, n.tag, false, n.Exclusive, n.NoLocal, false, n.Arguments)
	if err != nil {
		return fmt.Errorf("cannot consume from queue %q: %w", n.Queue, err)
	}
	if n.CrashLimit != nil {
		n.suspects, err = openSuspects(n)
	}
	return err
}

func (n *session) watch(closed <-chan *amqp.Error, cancelled <-chan string) {
	if _, ok := <-cancelled; ok {
		n.fail(errCancelled)
	} else if reason := <-closed; reason != nil {
		n.fail(reason)
	} else {
		n.fail(amqp.ErrClosed)
	}
}

func (n *session) fail(cause error) {
	n.stopIntake(cause)
	n.kill()
}

// consume dispatches deliveries until the intake ends, and returns why it did.
func (n *session) consume() error {
	for deliveries := n.deliveries; n.intake.Err() == nil; {
		select {
		case delivery, ok := <-deliveries:
			if !ok {
				deliveries = nil // watch is about to say why
				continue
			}
			n.acks.track(delivery.DeliveryTag)
			n.admit(delivery)
		case <-n.intake.Done():
		}
	}
	return context.Cause(n.intake)
}

func (n *session) admit(delivery amqp.Delivery) {
	if n.suspects != nil && delivery.Redelivered && n.suspects.detain(delivery) {
		n.acks.ack(delivery.DeliveryTag)
		return
	}
	vacate, ok := n.occupy()
	if !ok {
		n.settle(delivery, blameless)
		return
	}
	n.dispatch(&Delivery{Delivery: delivery, vacate: vacate}, func(v verdict) { n.settle(delivery, v) })
}

// occupy waits for a handler's place, and reports false if the intake ends first.
func (n *session) occupy() (vacate func(), ok bool) {
	select {
	case n.slots <- struct{}{}:
	case <-n.intake.Done():
		return nil, false
	}
	if n.CrashLimit == nil {
		return func() { <-n.slots }, true
	}
	leave, err := n.CrashLimit.Gate.share(n.intake)
	if err != nil {
		<-n.slots
		return nil, false
	}
	return func() {
		leave()
		<-n.slots
	}, true
}

// dispatch hands d to the router. It calls settle once, and not necessarily before it returns.
func (n *session) dispatch(d *Delivery, settle func(verdict)) {
	d.Stopping = n.intake.Done()
	ctx, cancel := context.WithCancel(n.alive)
	withdraw := func(v verdict) {
		settle(v)
		d.finish(cancel, n.abandoned)
	}

	msg, err := n.Decode(ctx, d)
	if err != nil {
		n.Logger.Error("Message requeued", err, nil)
		withdraw(requeue)
		return
	}
	select {
	case n.out <- msg:
		n.running.Go(func() { withdraw(d.await(msg, n.abandoned)) })
	case <-n.intake.Done():
		withdraw(blameless)
	}
}

func (n *session) settle(delivery amqp.Delivery, v verdict) {
	switch v {
	case ack:
		n.acks.ack(delivery.DeliveryTag)
	case reject, requeue:
		n.acks.reject(delivery.DeliveryTag, v == requeue)
	case blameless:
		// Returned now, it would only be delivered to this consumer again.
		n.mu.Lock()
		defer n.mu.Unlock()
		n.unhandled = append(n.unhandled, delivery)
	}
}
