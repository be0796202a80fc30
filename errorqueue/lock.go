package errorqueue

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/topology"
)

const (
	lockSuffix = ".spillway-lock"
	// lockWait is how long another operation may take to start reading, or to let go once it has stopped.
	lockWait = 2 * time.Second
	lockPoll = 100 * time.Millisecond
	turnPoll = 500 * time.Millisecond
)

// lock keeps other operations off the queue, in this process and in any other, until unlock is called.
// It waits for its turn as long as Config.Wait allows.
func (q *Queue) lock(ctx context.Context) (unlock func(), err error) {
	deadline := time.Now().Add(q.wait)
	for hasWarned := false; ; hasWarned = true {
		if unlock, err = q.tryLock(ctx); err == nil && q.wait > 0 {
			// A service, or a user who may not declare the lock, reads the queue without it.
			if state, _ := inspect(ctx, q.reading, q.name); state.Consumers > 0 {
				unlock()
				err = busyError(q.name)
			}
		}
		switch {
		case !errors.Is(err, ErrBusy) || q.wait <= 0:
			return unlock, err
		case time.Now().After(deadline):
			return nil, fmt.Errorf("%w: %q was still busy after %s", ErrBusy, q.name, q.wait)
		case !hasWarned:
			q.warn(fmt.Errorf("%w: waiting up to %s for a turn at %q", ErrBusy, q.wait, q.name))
		}
		if err := sleep(ctx, turnPoll); err != nil {
			return nil, err
		}
	}
}

// tryLock fails with ErrBusy if another operation has the lock.
//
// The lock is an exclusive queue, which the broker removes if its process dies. A user who may not declare
// it goes without. The browser then notices a second reader by the number of consumers, and both may fail.
func (q *Queue) tryLock(ctx context.Context) (unlock func(), err error) {
	if !q.inUse.CompareAndSwap(false, true) {
		return nil, busyError(q.name)
	}
	link, err := q.reading.Link(ctx)
	var locked bool
	if err == nil {
		locked, err = q.declareLock(ctx, link)
	}
	if err != nil {
		q.inUse.Store(false)
		return nil, err
	}
	return func() {
		defer q.inUse.Store(false)
		if locked && q.deleteLock(link) != nil {
			link.Cut()
		}
	}, nil
}

func (q *Queue) declareLock(ctx context.Context, link *broker.Link) (locked bool, err error) {
	if !isShortString(q.name + lockSuffix) {
		return false, nil
	}
	for deadline := time.Now().Add(lockWait); ; {
		err := q.reading.Do(ctx, func(channel *amqp.Channel) error {
			_, err := channel.QueueDeclare(q.name+lockSuffix, false, false, true, false, amqp.Table{topology.QueueType: topology.Classic})
			return err
		})
		switch {
		case err == nil:
			return true, nil
		case broker.IsRefusal(err):
			return false, nil
		case !broker.HasCode(err, amqp.ResourceLocked):
			// The broker may yet declare it, and only the end of the connection is sure to remove it.
			link.Cut()
			return false, err
		}
		state, err := inspect(ctx, q.reading, q.name)
		if err != nil {
			return false, err
		}
		if state.Consumers > 0 || time.Now().After(deadline) {
			return false, busyError(q.name)
		}
		if err := sleep(ctx, lockPoll); err != nil {
			return false, err
		}
	}
}

// deleteLock uses the link that declared the lock, since any other connection could delete a successor's.
func (q *Queue) deleteLock(link *broker.Link) error {
	return link.Bounded(func() error {
		channel, err := link.Channel()
		if err != nil {
			return err
		}
		defer channel.Close()
		_, err = channel.QueueDelete(q.name+lockSuffix, false, false, false)
		return err
	})
}

func busyError(queue string) error {
	return fmt.Errorf("%w: stop whatever reads %q, or wait for it to finish", ErrBusy, queue)
}
