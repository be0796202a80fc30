package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
)

// placePatience is how long a batch waits for a handler's place while no other batch runs.
const placePatience = 5 * time.Second

var errUnderInbox = errors.New("a middleware.Batch handler cannot run under the inbox's middleware, " +
	"since no message's transaction covers the batch: add the inbox to the other handlers only")

// Batch gives a handler many messages at a time, as for one database call.
// Each message keeps its own attempts and outcome, and is acked only after its batch has succeeded.
//
// A batch fills on Spillway's subscriber, at any concurrency, if the prefetch is at least Size.
// Watermill's subscriber hands over one message at a time, so its batches hold one.
//
// Under the inbox's middleware, every message fails permanently, and the function is not called.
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
// An error that is marked [Unavailable] or [Requeue], or that the preset's [OutageClassifier] matches, holds for all the messages at once.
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
	// running counts the batches that are with handle.
	running               atomic.Int32
	warnSmall, warnHeldUp sync.Once

	mu   sync.Mutex
	open *batch
}

func (c *collector) add(msg *message.Message) error {
	if flow.AttemptsWatched(msg.Context()) {
		return Permanent(errUnderInbox)
	}
	state := cmp.Or(attempt.Enclosing(msg), &unmanaged)
	this := &member{msg: msg, timeout: flow.TimeLeft(msg.Context()), isUnavailable: state.IsUnavailable}
	b, first, full := c.join(this, c.sizeFor(state))
	if full {
		c.run(b)
		return this.result()
	}

	state.Place.Yield()
	if first {
		select {
		case <-b.closed:
		case <-time.After(c.Wait):
		case <-state.Stopping:
		case <-msg.Context().Done():
		}
		c.flush(b, state)
	}
	<-b.done
	return this.result()
}

// unmanaged stands in for the State of a message that no middleware of Spillway's has had. It is only read.
var unmanaged = attempt.State{Place: attempt.NoPlace{}, Reporter: attempt.NewReporter(nil, nil)}

func (c *collector) sizeFor(state *attempt.State) int {
	switch {
	case state.Alone:
		return 1
	case state.Capacity == 0 || state.Capacity >= c.Size:
		return c.Size
	}
	c.warnSmall.Do(func() {
		state.Reporter.Logger.Error("Batches are smaller than their size",
			fmt.Errorf("the size is %d, but the handler gets %d at a time: it needs Preset.NewSubscriber, a larger prefetch "+
				"and, with acknowledge-mode none, as large a concurrency", c.Size, state.Capacity),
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
func (c *collector) flush(b *batch, state *attempt.State) {
	if flow.Closed(b.closed) {
		return
	}
	c.awaitPlace(state)
	c.mu.Lock()
	stillOpen := c.open == b
	if stillOpen {
		c.open = nil
	}
	c.mu.Unlock()

	if stillOpen {
		c.run(b)
	} else {
		state.Place.Yield()
	}
}

// awaitPlace does not wait for ever, because the places may be held by messages
// that wait in middleware for something that the batch's own have, such as a connection.
func (c *collector) awaitPlace(state *attempt.State) {
	place, resumed := state.Place, make(chan struct{})
	go func() {
		defer close(resumed)
		place.Resume() // This fails in a drain, when no handler starts that could need the place.
	}()
	for flow.Sleep(placePatience, resumed) {
		if c.running.Load() > 0 {
			continue
		}
		c.warnHeldUp.Do(func() {
			state.Reporter.Logger.Error("A batch is held up, and runs without a handler's place",
				fmt.Errorf("none was free for %s: middleware after Spillway's may let fewer messages through at once than a batch holds", placePatience),
				watermill.LogFields{"handler_name": state.Handler})
		})
		return
	}
}

func (c *collector) run(b *batch) {
	c.running.Add(1)
	defer c.running.Add(-1)
	b.run(c.handle)
}
