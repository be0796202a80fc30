package middleware

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
)

// BatchErrors is the error of a [BatchFunc] that names the messages that failed. All the others have succeeded, and are acked.
// Under the inbox, the others are rolled back instead, and the function is called again with them.
// Each error may carry a mark, such as [Permanent]. Joined with another error, it names nobody, and the batch has failed as a whole.
type BatchErrors map[*message.Message]error

func (e BatchErrors) Error() string { return fmt.Sprintf("%d of a batch's messages failed", len(e)) }

// member is one attempt of one message.
type member struct {
	msg *message.Message
	// delivery ends when the message goes back to its queue. The attempt's context cannot show that once its deadline has passed.
	delivery context.Context
	// timeout is the time that the attempt had on arrival, or 0.
	timeout time.Duration
	// isUnavailable is the outage classifier of the message's handler, or nil.
	isUnavailable func(error) bool
	// inbox is nil, or the one in whose transaction the message is to be handled.
	inbox any
	err   error
}

func (m *member) result() error {
	if m.err == nil && attempt.IsManual(m.msg.Context()) {
		m.msg.Ack()
	}
	return m.err
}

func (m *member) isLost() bool { return flow.Cancelled(m.msg.Context()) || flow.Cancelled(m.delivery) }

// narrowDown gives each member its error.
func narrowDown(h BatchFunc, members []*member) {
	// A message from a lost connection is back in its queue.
	members = slices.DeleteFunc(slices.Clone(members), func(m *member) bool {
		lost := m.isLost()
		if lost {
			m.err = cmp.Or(m.err, context.Canceled)
		}
		return lost
	})
	if len(members) == 0 {
		return
	}
	assigned := callAndAssign(h, members)
	succeeded := func(m *member) bool { return m.err == nil }
	failed := func(m *member) bool { return m.err != nil }
	rolledBack := members[0].inbox != nil && slices.ContainsFunc(members, failed)
	switch {
	case assigned && rolledBack && slices.ContainsFunc(members, succeeded):
		narrowDown(h, slices.DeleteFunc(members, failed))
	case members[0].isLost():
		// The call had that message's context, so the failures of the others prove nothing.
		narrowDown(h, slices.DeleteFunc(members, succeeded))
	case !assigned:
		half := len(members) / 2
		narrowDown(h, members[:half])
		narrowDown(h, members[half:])
	}
}

// callAndAssign calls h once, and gives each member an error. It reports false if that is the error of the batch, and may be another member's fault.
func callAndAssign(h BatchFunc, members []*member) bool {
	msgs := make([]*message.Message, len(members))
	for i, m := range members {
		msgs[i] = attempt.Clone(m.msg.Context(), m.msg)
	}
	// The handler may reorder its slice.
	err := markOutage(callBatch(h, members[0], slices.Clone(msgs)), members[0].isUnavailable)

	mark := attempt.MarkOf(err)
	if named, ok := culpritsIn(err, msgs); ok {
		for i, m := range members {
			if m.err = named[msgs[i]]; m.err != nil && mark.Directive != attempt.Unmarked {
				m.err = mark.On(m.err)
			}
		}
		return true
	}
	for _, m := range members {
		m.err = err
	}
	return holdsForAll(err) || len(members) == 1
}

func holdsForAll(err error) bool {
	directive := attempt.MarkOf(err).Directive
	return err == nil || directive == attempt.Unavailable || directive == attempt.Requeue || directive == attempt.Postponed
}

// culpritsIn returns the errors of single messages, if that is all that err says.
func culpritsIn(err error, msgs []*message.Message) (BatchErrors, bool) {
	named, ok := onlyBatchErrors(err)
	return named, ok && !holdsForAll(err) && namesOnly(named, msgs)
}

// markOutage asks the classifier now. Left to each message's own attempt, that would come after all the halving.
func markOutage(err error, isUnavailable func(error) bool) error {
	if _, named := onlyBatchErrors(err); named {
		return err
	}
	if marked := attempt.Classify(err, isUnavailable, attempt.Unavailable); attempt.MarkOf(marked).Directive == attempt.Unavailable {
		return marked
	}
	return err
}

// onlyBatchErrors finds them through wrapping, but not beside another error, which may mean that no message has succeeded.
func onlyBatchErrors(err error) (BatchErrors, bool) {
	switch e := err.(type) { //nolint:errorlint // This is the unwrapping.
	case BatchErrors:
		return e, true
	case interface{ Unwrap() error }:
		return onlyBatchErrors(e.Unwrap())
	case interface{ Unwrap() []error }:
		if joined := e.Unwrap(); len(joined) == 1 {
			return onlyBatchErrors(joined[0])
		}
	}
	return nil, false
}

// namesOnly is false if a message is named that is not in the batch, since the one that was meant would pass for a success.
func namesOnly(named BatchErrors, msgs []*message.Message) bool {
	strangers := maps.Clone(named)
	for _, msg := range msgs {
		delete(strangers, msg)
	}
	return len(strangers) == 0
}

// callBatch gives each call the time of one attempt, and a context without the first message's values.
func callBatch(h BatchFunc, first *member, msgs []*message.Message) error {
	ctx, release := flow.WithNewTimeout(first.msg.Context(), first.timeout)
	defer release()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(first.delivery, func() {
		if first.isLost() {
			cancel()
		}
	})()
	return guard.Call(func() error { return h(withoutValues{ctx}, msgs) })
}

type withoutValues struct{ context.Context }

func (withoutValues) Value(any) any { return nil }
