package main

import (
	"errors"
	"log"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

// inputHeader holds, in an output, the number of its input.
const inputHeader = "input"

var errNeedsReplay = errors.New("this order needs a replay")

// handler is the service's own code.
type handler struct {
	config serviceConfig
	down   atomic.Bool
	// hang holds a channel for the next healthy message to wait on, which is released.
	hang     atomic.Pointer[chan struct{}]
	released chan struct{}
}

func newHandler(config serviceConfig) *handler {
	h := &handler{config: config}
	h.down.Store(config.DependencyDown)
	return h
}

func (h *handler) setHang(on bool) {
	if !on {
		h.hang.Store(nil)
		close(h.released)
		return
	}
	released := make(chan struct{})
	h.released = released
	h.hang.Store(&released)
}

// report tells the harness of each call, and plays the faults that are the handler's.
// It stands outside the inbox, so a success is one that is committed, or a duplicate of one.
func (h *handler) report(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		number, err := strconv.Atoi(msg.UUID)
		if err != nil {
			log.Fatalf("the handler got a message that the harness did not send: %q", msg.UUID)
		}
		this := call{Number: number, Attempt: middleware.AttemptFromCtx(msg.Context()), Process: os.Getpid(), Began: time.Now().UnixNano()}
		defer func() {
			this.Ended = time.Now().UnixNano()
			report{Call: &this}.send()
		}()

		if h.down.Load() {
			this.Ending = refused
			return nil, middleware.Unavailable(errors.New("the dependency is down"))
		}
		if h.hangs(msg) {
			this.Ending = hung
			return nil, errors.New("the call has hung")
		}
		produced, err := next(msg)
		if err == nil {
			this.Ending = succeeded
		}
		return produced, err
	}
}

// hangs reports, when it is over, whether this call was the one to hang. It spares messages that have no attempt to lose.
func (h *handler) hangs(msg *message.Message) bool {
	var o order
	if h.hang.Load() == nil || middleware.DecodeJSON(msg, &o) != nil || o.Kind != healthy {
		return false
	}
	released := h.hang.Swap(nil)
	if released == nil {
		return false
	}
	select {
	case <-*released:
	case <-msg.Context().Done():
	}
	return true
}

func (h *handler) handle(msg *message.Message) ([]*message.Message, error) {
	ctx := msg.Context()
	// The effect comes first, so that each failure has something to roll back.
	if h.config.Inbox {
		if _, err := inbox.Tx(ctx).ExecContext(ctx, insertEffect, msg.UUID); err != nil {
			return nil, err
		}
	}
	var o order
	if err := middleware.DecodeJSON(msg, &o); err != nil {
		return nil, err
	}
	delivery, _ := preset.DeliveryFromCtx(ctx)
	switch {
	case o.Kind == panicking:
		panic("this order always panics")
	case o.Kind == failing:
		return nil, errors.New("this order always fails")
	case o.Kind == replayable && delivery.Headers[header.HistoryName] == nil:
		return nil, errNeedsReplay
	case o.Kind == flaky && middleware.AttemptFromCtx(ctx) < h.config.attempts():
		return nil, errors.New("this order needs its last attempt")
	}
	select {
	case <-time.After(h.config.Work):
	case <-ctx.Done():
		// Not the context's error: an interrupted database call would not return that either.
		return nil, errors.New("the work was cut short")
	}
	output := message.NewMessage(watermill.NewUUID(), msg.Payload)
	output.Metadata.Set(inputHeader, msg.UUID)
	return []*message.Message{output}, nil
}
