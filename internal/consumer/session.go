package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/partition"
	"github.com/spillway/spillway/internal/scheduler"
)

var (
	errCancelled = errors.New("the broker cancelled the consumer")
	// errPaused is no failure. The feed opens its session when the pause is over.
	errPaused = errors.New("the queue was paused while its session opened")
)

// session is the life of one channel. A verdict goes to the session of its delivery, and so dies with it.
type session struct {
	*feed

	link       *broker.Link
	channel    *amqp.Channel
	tag        string
	prefetch   int
	openedAt   time.Time
	deliveries <-chan amqp.Delivery
	acks       *acks
	source     *scheduler.Source
	// asking is held for work in onChannel.
	asking sync.Mutex
	// suspects is nil without the crash limit.
	suspects *suspects
	// holds is nil without a list of keys. For a release it is that of the session which has begun the release.
	holds *holds
	// reader is set if the session moves its messages to partitions, and handles none.
	reader      *partition.Reader
	returnOrder returnOrder
	// cancelConsumer can be called more than once.
	cancelConsumer func() error
	// busy counts the messages in the scheduler. idle is closed when none is left, and none can come.
	busy sync.WaitGroup
	idle chan struct{}

	// intake ends when a drain begins, and alive, the parent of handlers' contexts, when it is over.
	// Both end when the channel dies, at which lost is closed.
	intake, alive context.Context
	stopIntake    context.CancelCauseFunc
	kill          context.CancelFunc
	lost          chan struct{}
	failOnce      sync.Once
	// stopping is closed when the feed is to end. The intake also ends for a next session.
	stopping <-chan struct{}

	receivedAny, settledAny atomic.Bool
	// retired is set once the next session has taken over, while this one still has messages with a handler.
	retired atomic.Bool

	mu sync.Mutex
	// unhandled are the deliveries that go back when the channel is closed.
	unhandled []amqp.Delivery
}

func (f *feed) openSession(ctx context.Context, prefetch int) (*session, error) {
	link, err := f.connection.Link(ctx)
	if err != nil {
		return nil, err
	}
	n := &session{
		feed: f, link: link, prefetch: prefetch,
		tag:  cmp.Or(f.Consume.Consumer, "spillway-"+watermill.NewShortUUID()),
		lost: make(chan struct{}), idle: make(chan struct{}), stopping: ctx.Done(),
	}
	// What ctx interrupts goes on in the background, and may yet open a channel.
	opened := make(chan *amqp.Channel, 1)
	if err := link.BoundedBy(ctx, func() error {
		channel, err := link.Channel()
		if err == nil && ctx.Err() != nil {
			return errors.Join(ctx.Err(), channel.Close())
		}
		opened <- channel
		return err
	}); err != nil {
		return nil, err
	}
	n.channel = <-opened
	awaitEnd := notifyEnd(n.channel)
	if err = f.prepare(ctx, n.onChannel); err == nil {
		err = f.heedOrders(ctx)
	}
	if err == nil {
		err = n.takeLock(ctx)
	}
	if err == nil {
		f.mayHaveConsumed = true
		err = n.onChannel(ctx, func(*amqp.Channel) error { return n.start() })
	}
	if err != nil {
		go n.onChannel(context.Background(), (*amqp.Channel).Close) //nolint:errcheck // It is dead or of no use.
		if f.connection.RenewIfRefused(ctx, link, err); errors.Is(err, errSkipLock) {
			return f.openSession(ctx, prefetch)
		}
		return nil, err
	}

	n.openedAt, n.acks = time.Now(), newAcks(n.channel, prefetch)
	n.acks.queued = func() int { return f.scheduled.Count(scheduler.Queued) }
	n.cancelConsumer = sync.OnceValue(func() error { return n.channel.Cancel(n.tag, false) })
	n.source = f.scheduled.Open(prefetch)
	if f.Queue.CrashLimit && n.reader == nil {
		n.suspects = newSuspects(n)
	}
	if f.release != nil {
		n.holds = f.release.holds
	} else if f.Queue.Ordered && f.keyLog.Load() != nil && n.reader == nil {
		// Whatever this replica's settings say, another may have held a key.
		n.holds = newHolds(n)
	}
	n.intake, n.stopIntake = context.WithCancelCause(ctx)
	n.alive, n.kill = context.WithCancel(context.WithoutCancel(ctx))
	go func() { n.lose(awaitEnd()) }()
	return n, nil
}

// heedOrders returns errPaused if the feed must not consume. An order may have been given while the broker was out of reach.
func (f *feed) heedOrders(ctx context.Context) error {
	if f.AwaitOrders != nil {
		f.AwaitOrders(ctx)
	}
	if f.prefetchFor(f.scheduled.Load().Demand) == 0 {
		return errPaused
	}
	return nil
}

// onChannel waits for earlier work, which goes on after its context has ended.
// A request that follows a channel's close would make the broker close the connection.
func (n *session) onChannel(ctx context.Context, work func(*amqp.Channel) error) error {
	return n.link.BoundedBy(ctx, func() error {
		n.asking.Lock()
		defer n.asking.Unlock()
		return work(n.channel)
	})
}

func (n *session) start() (err error) {
	consume := n.Consume
	if err := n.channel.Qos(n.prefetch, consume.Qos.PrefetchSize, consume.Qos.Global); err != nil {
		return fmt.Errorf("cannot set the prefetch: %w", err)
	}
	arguments := consume.Arguments
	if n.Queue.IsStream() {
		arguments = n.offsets.resume(arguments)
	}
	n.deliveries, err = n.channel.Consume(n.name, n.tag, false, consume.Exclusive && !n.forwarded, consume.NoLocal, false, arguments)
	if err != nil {
		return fmt.Errorf("cannot consume from queue %q: %w", n.name, err)
	}
	return nil
}

// notifyEnd returns a function that waits until the channel is closed or its consumer cancelled, and returns why.
func notifyEnd(channel *amqp.Channel) (await func() error) {
	closed := channel.NotifyClose(make(chan *amqp.Error, 1))
	cancelled := channel.NotifyCancel(make(chan string, 1))
	return func() error {
		if _, ok := <-cancelled; ok {
			return errCancelled
		}
		if reason := <-closed; reason != nil {
			return reason
		}
		return amqp.ErrClosed
	}
}

// lose ends a session whose messages the broker has taken back.
func (n *session) lose(cause error) {
	timeout, cause := n.timeoutBehind(cause)
	var overdue []*delivery
	if timeout > 0 {
		overdue = n.chargeOverdue(timeout)
	}
	n.fail(cause, n.FinishOnDisconnect && len(overdue) == 0)
	// Their handlers may never return, and must not keep others from running.
	for _, d := range overdue {
		d.job.Evict()
	}
}

// fail ends the intake and, at once or after the drain timeout, the handlers' contexts.
func (n *session) fail(cause error, letFinish bool) {
	n.failOnce.Do(func() {
		n.stopIntake(cause)
		close(n.lost)
		if !letFinish {
			n.kill()
			return
		}
		go func() {
			defer n.kill()
			select {
			case <-time.After(n.DrainTimeout):
			case <-n.abandoned:
			}
		}()
	})
}
