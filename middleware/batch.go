package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/scheduler"
)

// Batch gives a handler many messages at a time, as for one database call.
// Each message keeps its own attempts and outcome, and is acked only after its batch has succeeded.
//
// A batch fills on Spillway's subscriber, at any concurrency, if the prefetch is at least Size.
// Watermill's subscriber hands over one message at a time, so its batches hold one.
//
// Under the inbox's middleware, each call of the function has one transaction, and gets no duplicates.
type Batch struct {
	// Size is the most messages in a batch.
	Size int
	// Wait is how long the first message of a batch waits for the others.
	// The wait ends early when no other can join, as in a drain, or when messages wait for the batch to end.
	Wait time.Duration
}

// BatchFunc handles the messages of a batch, which are copies in their order of arrival. Acking them has no effect.
//
// To fail some and not the others, it returns [BatchErrors]. After any other error, it is called again with each half of
// the batch, and so on, until only the messages that fail alone are charged. So it must do all of its work or none.
// An error that is marked [Unavailable] or [Requeue], or that the preset's [OutageClassifier] matches, holds for all the messages at once.
//
// The context ends at shutdown and at the attempt timeout. Each message's own context holds its values.
type BatchFunc func(ctx context.Context, msgs []*message.Message) error

// Handler returns a handler for the router that collects messages for h. It panics unless Size and Wait are positive.
func (b Batch) Handler(h BatchFunc) message.NoPublishHandlerFunc {
	if b.Size < 1 || b.Wait <= 0 {
		panic(errors.New("invalid middleware.Batch: Size and Wait must be positive"))
	}
	c := &collector{batching: scheduler.Batching(b), handle: h, enter: scheduler.Standalone(scheduler.HandlerConfig{})}
	return c.add
}

// collector has the scheduler put messages into batches. It has no goroutine: a batch is run by the call that has brought its first message.
type collector struct {
	batching scheduler.Batching
	handle   BatchFunc
	// enter is for a message that neither the preset nor Retry has given to a scheduler.
	enter     func() *scheduler.Job
	warnSmall sync.Once
}

func (c *collector) add(msg *message.Message) error {
	ctx := msg.Context()
	state := cmp.Or(attempt.Enclosing(msg), &unmanaged)
	this := &member{msg: msg, delivery: ctx, timeout: flow.TimeLeft(ctx), isUnavailable: state.IsUnavailable}
	// An ack ends the delivery's context too.
	if state != &unmanaged && !flow.Closed(state.Message.Acked()) {
		this.delivery = state.Context()
	}
	if record := attempt.RecordIn(ctx); record != nil {
		inbox, joined, err := record.JoinBatch()
		if err != nil {
			return err
		}
		if this.inbox = inbox; !joined {
			narrowDown(inOwnTransaction(record, c.handle), []*member{this})
			return this.result()
		}
	}
	c.checkCapacity(state)
	job := state.Job
	if job == nil {
		job = c.enter()
		defer job.Exit()
		job.Request(ctx, nil, false, false)
	}

	if !job.Collect(ctx, state.Stopping, &c.batching, this, c.run) {
		return context.Canceled
	}
	return this.result()
}

// unmanaged stands in for the State of a message that no middleware of Spillway's has had. It is only read.
var unmanaged attempt.State

func (c *collector) checkCapacity(state *attempt.State) {
	if state.Capacity == 0 || state.Capacity >= c.batching.Size {
		return
	}
	c.warnSmall.Do(func() {
		state.Reporter.Logger.Error("Batches are smaller than their size",
			fmt.Errorf("the size is %d, but the handler gets %d at a time: it needs Preset.NewSubscriber, a larger prefetch "+
				"and, with acknowledge-mode none, as large a concurrency", c.batching.Size, state.Capacity),
			watermill.LogFields{"handler_name": state.Handler})
	})
}

func (c *collector) run(collected []any) {
	members := make([]*member, len(collected))
	for i, m := range collected {
		members[i] = m.(*member)
	}
	// Handlers that share a Batch need not share an inbox.
	for len(members) > 0 {
		first := members[0]
		together := slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return m.inbox != first.inbox })
		members = slices.DeleteFunc(members, func(m *member) bool { return m.inbox == first.inbox })
		narrowDown(inSharedTransaction(first, c.handle), together)
	}
}
