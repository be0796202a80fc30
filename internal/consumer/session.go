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

	// turn is held by the worker that is taking a delivery.
	turn sync.Mutex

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
