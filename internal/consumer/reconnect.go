package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/lock"
)

const (
	// stableAfter is how long a session that settles nothing must last for its loss to count as a new one.
	stableAfter = 2 * time.Second
	// maxUnreadableWait is the longest wait before another try at a message that the client cannot read.
	maxUnreadableWait = 30 * time.Second
)

var (
	errPredecessor = errors.New("the ordered queue still has a consumer, which may be the lost one and hold earlier messages")
	errUncounted   = errors.New("the ordered queue does not count the messages that the lost consumer held, and may be recovering")
)

// reconnecting is what a feed remembers between sessions. Only its run uses it.
type reconnecting struct {
	connection *broker.Connection
	// failures counts the sessions in a row that did not open or did not last.
	failures int
	// logged is the latest cause that was logged, so that a lasting one has one line.
	logged          string
	meetsUnreadable bool
	// mayHaveConsumed is set once a session has asked the broker for messages.
	mayHaveConsumed bool
	// lostMessages is set if a session that had unsettled messages was lost, until the next one opens.
	lostMessages bool
	// predecessorSeenAt is when checkPredecessor began to wait, or zero.
	predecessorSeenAt time.Time
}

func (f *feed) noteLoss(lost *session, cause error) {
	_, timedOut := broker.ConsumerTimeout(cause)
	if timedOut || errors.Is(cause, errTimedOut) || lost.settledAny.Load() || time.Since(lost.openedAt) > stableAfter {
		f.failures, f.logged = 0, ""
	}
	// A cancel means that the queue was deleted, or has taken its messages back.
	cancelled := errors.Is(cause, errCancelled)
	if cancelled {
		f.offsets.forget()
	}
	f.noSuspectsExpected.Store(false)
	f.lostMessages = !cancelled && lost.acks.unsettled() > 0
	f.noteFailure("Consuming has stopped, and will resume", cause)
}

func (f *feed) noteFailure(line string, cause error) {
	f.failures++
	f.standingBy.Store(false)
	f.meetsUnreadable = false
	if broker.IsUnreadable(cause) {
		cause = f.isolate(cause)
	}
	f.trouble.Store(&cause)
	if cause.Error() != f.logged {
		f.logged = cause.Error()
		f.Logger.Error(line, cause, nil)
	}
}

// isolate is for a message that the client cannot read, which costs its whole connection. The first time it may have been
// any subscription's, so each takes a connection of its own. One that loses that too has the message.
func (f *feed) isolate(cause error) error {
	if f.connection == f.Connection {
		f.connection = f.OwnConnection()
		return cause
	}
	f.meetsUnreadable = true
	f.takeSingly()
	cause = broker.ExplainUnreadable(f.name, f.Queue.OtherParkingQueue(), cause)
	f.unreadable.Raise("", cause, f.reconnectWait()*3/2+stableAfter)
	return cause
}

func (f *feed) reconnectWait() time.Duration {
	if f.failures == 0 {
		return 0
	}
	waits := f.Reconnect
	if f.meetsUnreadable {
		waits.Multiplier, waits.Max = max(waits.Multiplier, 2), max(waits.Max, maxUnreadableWait)
	}
	return waits.After(f.failures)
}

// standBy is for a queue that another consumer has for itself, as the old instance does during a deploy.
func (f *feed) standBy() {
	f.failures++
	f.trouble.Store(nil)
	if !f.standingBy.Swap(true) {
		f.logged = ""
		line := "Standing by, because the queue has an exclusive consumer"
		if f.Queue.Partitions > 0 {
			line = "Another consumer reads the work queue, and this replica stands by to move its messages to the partitions"
		}
		f.Logger.Info(line, nil)
	}
}

// reopen tries once to open a session, when that is due. It returns nil if it cannot.
func (f *feed) reopen(ctx context.Context) *session {
	if !flow.Sleep(f.reconnectWait(), ctx.Done()) {
		return nil
	}
	prefetch := f.awaitDemand(ctx)
	var next *session
	err := f.checkPredecessor(ctx)
	if err == nil {
		next, err = f.openSession(ctx, prefetch)
	}
	switch {
	case err == nil:
		f.noteResumption()
	case ctx.Err() != nil, errors.Is(err, errPaused):
	case errors.Is(err, lock.ErrTaken) && f.yield != nil:
		f.yield()
	case broker.IsInExclusiveUse(err), errors.Is(err, lock.ErrTaken):
		f.standBy()
	default:
		f.noteFailure("Cannot resume consuming yet", err)
	}
	return next
}

// checkPredecessor returns an error while an ordered queue may still count the lost session as its consumer.
// Until the broker notices the loss, it keeps that session's messages from the next one, which would get later ones of their keys.
func (f *feed) checkPredecessor(ctx context.Context) error {
	if f.takesTurns() {
		return f.awaitTurn(ctx)
	}
	brokerWaits := f.forwarded || f.Consume.Exclusive || f.Queue.HasSingleActiveConsumer()
	if !f.Queue.Ordered || f.Queue.IsStream() || !f.mayHaveConsumed || brokerWaits {
		return nil
	}
	var doubt error
	switch queue, err := f.count(ctx); {
	case broker.IsRefusal(err):
		return nil // Opening the session mends that, or explains it.
	case err != nil:
		return err
	case queue.Consumers > 0:
		doubt = errPredecessor
	case queue.Messages == 0 && f.lostMessages:
		doubt = errUncounted // The broker answers with zeros for a quorum queue whose leader is slow.
	default:
		return nil
	}
	if f.predecessorSeenAt.IsZero() {
		f.predecessorSeenAt = time.Now()
	}
	if time.Since(f.predecessorSeenAt) > reconnectGrace {
		// Most likely another process consumes the queue, or has emptied it.
		f.Logger.Error("The wait for the lost consumer's messages is over, and keys may be out of order", doubt, nil)
		return nil
	}
	return doubt
}

// hasJustReconnected is for a redelivery: what a lost connection has returned to the queue looks the same as what a crash has.
func (f *feed) hasJustReconnected() bool {
	resumedAt := f.resumedAt.Load()
	return resumedAt != nil && time.Since(*resumedAt) <= reconnectGrace
}

func (f *feed) noteResumption() {
	f.predecessorSeenAt, f.lostMessages = time.Time{}, false
	if f.trouble.Swap(nil) != nil {
		now := time.Now()
		f.resumedAt.Store(&now)
	}
	if f.failures > 0 && !f.meetsUnreadable {
		f.standingBy.Store(false)
		f.logged = ""
		f.Logger.Info("Consuming has resumed", nil)
	}
}
