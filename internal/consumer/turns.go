package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/lock"
	"github.com/spillway/spillway/internal/partition"
	"github.com/spillway/spillway/internal/topology"
)

const (
	// A quorum queue that elects a leader answers as an empty one does. blankPatience is how long a successor doubts that answer,
	// and lostPatience how long a feed does that knows of messages which the queue should have got back.
	blankPatience = time.Second
	lostPatience  = 10 * time.Second
	// leaderPatience is how long the broker waits for a quorum queue's leader, before it answers as for an empty queue.
	leaderPatience = 250 * time.Millisecond
)

// errSkipLock has a session opened again at once, without the lock.
var errSkipLock = errors.New("the lock is refused")

// takesTurns reports whether replicas consume the work queue one at a time, under its lock.
func (f *feed) takesTurns() bool {
	q := f.Queue
	// A quorum queue ignores a consumer's exclusive flag.
	return f == f.main && (f.keyLog.Load() != nil || q.Ordered && q.IsQuorum() && f.Consume.Exclusive)
}

// isLocked reports whether each session has the lock of the feed's queue.
func (f *feed) isLocked() bool { return f.yield != nil || f.takesTurns() }

// keepsOrder reports whether messages may go back to the queue only all together, as the channel closes.
func (f *feed) keepsOrder() bool { return f.Queue.RetriesInPlace() || f.isLocked() }

// awaitTurn stands by until the work queue has no consumer. That also keeps refused locks out of the broker's log.
func (f *feed) awaitTurn(ctx context.Context) error {
	for blankSince := time.Now(); ; {
		queue, err := f.count(ctx)
		patience := blankPatience
		if f.lostMessages {
			patience = lostPatience
		}
		switch {
		case broker.IsRefusal(err):
			return nil // Opening the session mends that, or explains it.
		case err != nil:
			return err
		case queue.Consumers > 0:
			if blankSince, f.lostMessages = time.Now(), false; !f.standingBy.Load() {
				f.standBy()
			}
		case queue.Messages > 0, !f.Queue.IsQuorum(), f.failures == 0, time.Since(blankSince) > patience:
			return nil
		}
		if !flow.Sleep(partition.PollInterval, ctx.Done()) {
			return ctx.Err()
		}
	}
}

// takeLock comes between preparing the session's channel and consuming on it.
func (n *session) takeLock(ctx context.Context) error {
	if !n.isLocked() {
		return nil
	}
	if !n.skipsLock.Swap(false) {
		if err := n.onChannel(ctx, func(channel *amqp.Channel) error { return lock.Take(channel, n.name) }); err != nil {
			return n.explainNoLock(err)
		}
	}
	// The last holder's messages are back only once its consumer is gone. A consumer that knows of no lock has to go first too.
	if queue, err := n.countByLeader(ctx); err != nil && !broker.IsRefusal(err) {
		return err
	} else if queue.Consumers > 0 {
		return lock.ErrTaken
	}
	if n.feed != n.main {
		return nil
	}
	return n.takeOver(ctx)
}

// explainNoLock returns errSkipLock where only Consume.Exclusive has asked for the lock. Such a service's user may have no right to one.
func (n *session) explainNoLock(err error) error {
	if !broker.IsRefusal(err) {
		return err
	}
	err = fmt.Errorf("%w; only with the configure and read permissions on that name can one replica at a time consume queue %q", err, n.name)
	if n.keyLog.Load() != nil {
		return err
	}
	n.Logger.Error("Two replicas that start together may both consume the ordered queue", err, nil)
	n.skipsLock.Store(true)
	return errors.Join(errSkipLock, err)
}

// countByLeader is count that asks again for as long as the answer may only stand in for that of a slow leader.
// Such an answer is late. The lock has no leader, and so shows how much of that is the network's doing.
func (n *session) countByLeader(ctx context.Context) (amqp.Queue, error) {
	roundTrip := n.connection.Timeout()
	for began := time.Now(); time.Since(began) < n.connection.Timeout(); {
		asked := time.Now()
		queue, err := n.count(ctx)
		took := time.Since(asked)
		if err != nil || queue.Messages > 0 || queue.Consumers > 0 || took < leaderPatience || !n.Queue.IsQuorum() {
			return queue, err
		}
		if _, err := n.connection.Count(ctx, n.name+topology.LockSuffix); err != nil && !broker.IsRefusal(err) {
			return amqp.Queue{}, err
		}
		if roundTrip = min(roundTrip, time.Since(asked)-took); took < roundTrip+leaderPatience/2 {
			return queue, nil
		}
	}
	return amqp.Queue{}, fmt.Errorf("the leader of queue %q: %w", n.name, broker.ErrTimeout)
}
