package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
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

// reconnecting is what a subscription remembers between sessions. Only its run uses it.
type reconnecting struct {
	connection *broker.Connection
	// failures counts the sessions in a row that did not open or did not last.
	failures int
	// logged is the latest cause that was logged, so that a lasting one has one line.
	logged          string
	standingBy      bool
	meetsUnreadable bool
	// lostMessages is set if a session that had unsettled messages was lost, until the next one opens.
	lostMessages bool
	// predecessorSeenAt is when checkPredecessor began to wait, or zero.
	predecessorSeenAt time.Time
}

func (s *Subscription) noteLoss(lost *session, cause error) {
	_, timedOut := broker.ConsumerTimeout(cause)
	if timedOut || lost.settledAny.Load() || time.Since(lost.openedAt) > stableAfter {
		s.failures, s.logged = 0, ""
	}
	// A cancel means that the queue was deleted, or has taken its messages back.
	cancelled := errors.Is(cause, errCancelled)
	if cancelled {
		s.offsets.forget()
	}
	s.lostMessages = !cancelled && lost.acks.unsettled() > 0
	s.noteFailure("Consuming has stopped, and will resume", cause)
}

func (s *Subscription) noteFailure(line string, cause error) {
	s.failures++
	s.standingBy, s.meetsUnreadable = false, false
	if broker.IsUnreadable(cause) {
		cause = s.isolate(cause)
	}
	s.trouble.Store(&cause)
	if cause.Error() != s.logged {
		s.logged = cause.Error()
		s.Logger.Error(line, cause, nil)
	}
}

// isolate is for a message that the client cannot read, which costs its whole connection. The first time it may have been
// any subscription's, so each takes a connection of its own. One that loses that too has the message.
func (s *Subscription) isolate(cause error) error {
	if s.connection == s.Connection {
		s.connection = s.OwnConnection()
		return cause
	}
	s.meetsUnreadable = true
	s.takeSingly()
	cause = broker.ExplainUnreadable(s.Queue.Queue, s.Queue.OtherParkingQueue(), cause)
	s.unreadable.Raise("", cause, s.reconnectWait()*3/2+stableAfter)
	return cause
}

func (s *Subscription) reconnectWait() time.Duration {
	if s.failures == 0 {
		return 0
	}
	waits := s.Reconnect
	if s.meetsUnreadable {
		waits.Multiplier, waits.Max = max(waits.Multiplier, 2), max(waits.Max, maxUnreadableWait)
	}
	return waits.After(s.failures)
}

// standBy is for a queue that another consumer has for itself, as the old instance does during a deploy.
func (s *Subscription) standBy() {
	s.failures++
	s.trouble.Store(nil)
	if !s.standingBy {
		s.standingBy, s.logged = true, ""
		s.Logger.Info("Standing by, because the queue has an exclusive consumer", nil)
	}
}

// reopen tries once to open a session, when that is due. It returns nil if it cannot.
func (s *Subscription) reopen(ctx context.Context) *session {
	if !flow.Sleep(s.reconnectWait(), ctx.Done()) {
		return nil
	}
	prefetch := s.awaitDemand(ctx)
	var next *session
	err := s.checkPredecessor(ctx)
	if err == nil {
		next, err = s.openSession(ctx, prefetch)
	}
	switch {
	case err == nil:
		s.noteResumption()
	case ctx.Err() != nil:
	case broker.IsInExclusiveUse(err):
		s.standBy()
	default:
		s.noteFailure("Cannot resume consuming yet", err)
	}
	return next
}

// checkPredecessor returns an error while an ordered queue may still count the lost session as its consumer.
// Until the broker notices the loss, it keeps that session's messages from the next one, which would get later ones of their keys.
func (s *Subscription) checkPredecessor(ctx context.Context) error {
	// With either of these, the broker makes the next session wait.
	if !s.Queue.Ordered || s.Queue.IsStream() || s.Consume.Exclusive || s.Queue.Arguments["x-single-active-consumer"] == true {
		return nil
	}
	var doubt error
	switch queue, err := s.count(ctx); {
	case broker.IsRefusal(err):
		return nil // Opening the session mends that, or explains it.
	case err != nil:
		return err
	case queue.Consumers > 0:
		doubt = errPredecessor
	case queue.Messages == 0 && s.lostMessages:
		doubt = errUncounted // The broker answers with zeros for a quorum queue whose leader is slow.
	default:
		return nil
	}
	if s.predecessorSeenAt.IsZero() {
		s.predecessorSeenAt = time.Now()
	}
	if time.Since(s.predecessorSeenAt) > reconnectGrace {
		// Most likely another process consumes the queue, or has emptied it.
		s.Logger.Error("The wait for the lost consumer's messages is over, and keys may be out of order", doubt, nil)
		return nil
	}
	return doubt
}

func (s *Subscription) noteResumption() {
	s.predecessorSeenAt, s.lostMessages = time.Time{}, false
	if s.trouble.Swap(nil) != nil {
		now := time.Now()
		s.resumedAt.Store(&now)
	}
	if s.failures > 0 && !s.meetsUnreadable {
		s.standingBy, s.logged = false, ""
		s.Logger.Info("Consuming has resumed", nil)
	}
}
