package middleware

import (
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
)

// Batch gives a handler many messages at a time, as for one database call.
// Each message keeps its own attempts and outcome, and is acked only after its batch has succeeded.
//
// A batch fills on Spillway's subscriber, at any concurrency, if the prefetch is at least Size.
// Watermill's subscriber hands over one message at a time, so its batches hold one.
type Batch struct {
	// Size is the most messages in a batch.
	Size int
	// Wait is how long the first message of a batch waits for the others. A drain ends the wait.
	Wait time.Duration
}

// BatchFunc handles the messages of a batch, which are copies in their order of arrival. Acking them has no effect.
//
// To fail some and not the others, it returns [BatchErrors]. After any other error, it is called again with each half of
// the batch, and so on, until only the messages that fail alone are charged. So it must do all of its work or none.
// An error that is marked [Unavailable] or [Requeue] holds for all the messages at once.
//
// The context ends at shutdown and at the attempt timeout. Each message's own context holds its values.
type BatchFunc func(ctx context.Context, msgs []*message.Message) error

// Handler returns a handler for the router that collects messages for h. It panics unless Size and Wait are positive.
func (b Batch) Handler(h BatchFunc) message.NoPublishHandlerFunc {
	if b.Size < 1 || b.Wait <= 0 {
		panic(errors.New("invalid middleware.Batch: Size and Wait must be positive"))
	}
	return (&collector{Batch: b, handle: h}).add
}

// collector fills one batch after another. It has no goroutine: a batch is run by
// the call that brings its last message or, when the wait is over, by that of its first.
type collector struct {
	Batch
	handle BatchFunc
	warn   sync.Once

	mu   sync.Mutex
	open *batch
}

func (c *collector) add(msg *message.Message) error {
	size, place, stopping := c.Size, attempt.Place(attempt.NoPlace{}), (<-chan struct{})(nil)
	if state := attempt.Enclosing(msg); state != nil {
		size, place, stopping = c.sizeFor(state), state.Place, state.Stopping
	}
	this := &member{msg: msg, timeout: flow.TimeLeft(msg.Context())}
	b, first, full := c.join(this, size)
	if full {
		b.run(c.handle)
		return this.result()
	}

	place.Yield()
	if first {
		select {
		case <-b.closed:
		case <-time.After(c.Wait):
		case <-stopping:
		case <-msg.Context().Done():
		}
		c.flush(b, place)
	}
	<-b.done
	return this.result()
}

func (c *collector) sizeFor(state *attempt.State) int {
	switch {
	case state.Alone:
		return 1
	case state.Capacity == 0 || state.Capacity >= c.Size:
		return c.Size
	}
	c.warn.Do(func() {
		state.Reporter.Logger.Error("Batches are smaller than their size",
			fmt.Errorf("the size is %d, but the subscription holds %d at a time: it needs Preset.NewSubscriber and a larger prefetch", c.Size, state.Capacity),
			watermill.LogFields{"handler_name": state.Handler})
	})
	return state.Capacity
}

func (c *collector) join(m *member, size int) (b *batch, first, full bool) {
	if size == 1 {
		return newBatch(m), true, true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = newBatch(slices.Grow([]*member{m}, size)...)
		return c.open, true, false
	}
	b = c.open
	if b.members = append(b.members, m); len(b.members) >= size {
		c.open = nil
		close(b.closed)
	}
	return b, false, c.open == nil
}

// flush runs a batch that is not full, unless it fills first.
func (c *collector) flush(b *batch, place attempt.Place) {
	if flow.Closed(b.closed) {
		return
	}
	// This fails in a drain, when no handler starts that could need the place.
	place.Resume()
	c.mu.Lock()
	stillOpen := c.open == b
	if stillOpen {
		c.open = nil
	}
	c.mu.Unlock()

	if stillOpen {
		b.run(c.handle)
	} else {
		place.Yield()
	}
}
