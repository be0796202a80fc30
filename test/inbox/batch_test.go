package inbox_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

func chargeAll(ctx context.Context, msgs []*message.Message) error {
	values := make([]string, len(msgs))
	for i, msg := range msgs {
		values[i] = fmt.Sprintf("('%s', '')", msg.Payload)
	}
	_, err := inbox.Tx(ctx).ExecContext(ctx, "INSERT INTO charges VALUES "+strings.Join(values, ", "))
	return err
}

func inBatches(size int, h middleware.BatchFunc) message.HandlerFunc {
	add := middleware.Batch{Size: size, Wait: 200 * time.Millisecond}.Handler(h)
	return func(msg *message.Message) ([]*message.Message, error) { return nil, add(msg) }
}

func (f *fixture) requireChargedOnce(n int) {
	f.Helper()
	f.requireCharges(n)
	require.Equal(f, n, f.count("(SELECT DISTINCT name FROM charges) AS names"))
	require.Equal(f, n, f.count("spillway_inbox"), "records")
}

// failsOneOfABatch charges for all of a batch, and then fails as fail says if the batch has order 3.
func failsOneOfABatch(fail func(culprit *message.Message) error) func(*fixture) {
	return watching(func(w *watched) {
		w.broker.Publish("", w.Orders, orders(8, 2)...)
		w.serve(inBatches(16, func(ctx context.Context, msgs []*message.Message) error {
			err := chargeAll(ctx, msgs)
			for _, msg := range msgs {
				if msg.UUID == "order-3" {
					return fail(msg)
				}
			}
			return err
		}))
		w.awaitHandled(14)
		for _, parked := range w.broker.Take(w.Topology.Error.Queue, 2) {
			require.Equal(w, "order-3", string(parked.Body))
		}
		w.requireChargedOnce(7)
	})
}

func leavesOutDuplicates(mode preset.AckMode) func(*fixture) {
	return watching(func(w *watched) {
		const n = 40
		w.settings.AcknowledgeMode, w.settings.Concurrency, w.settings.Prefetch = mode, 1, 100
		w.settings.Retry.AttemptTimeout = time.Minute
		w.broker.Publish("", w.Orders, append(orders(n/2, 1), orders(n, 2)...)...)
		var calls, given atomic.Int32
		w.serve(inBatches(20, func(ctx context.Context, msgs []*message.Message) error {
			calls.Add(1)
			given.Add(int32(len(msgs)))
			assert.Same(w, inbox.Tx(ctx), inbox.Tx(msgs[len(msgs)-1].Context()))
			assert.NoError(w, chargeAll(ctx, msgs))
			return middleware.BatchErrors{}
		}))
		w.requireOnlyHandled(n/2 + 2*n)
		w.requireChargedOnce(n)
		require.EqualValues(w, n, given.Load())
		require.Less(w, calls.Load(), int32(n/2))
	})
}

func TestBatch(t *testing.T) {
	suite{
		"has one transaction, and leaves out duplicates": leavesOutDuplicates(preset.AckAuto),
		"in manual mode acks duplicates too":             leavesOutDuplicates(preset.AckManual),

		"leaves nothing of a message that it names":     failsOneOfABatch(func(msg *message.Message) error { return middleware.BatchErrors{msg: errDeclined} }),
		"leaves nothing of a message that fails it":     failsOneOfABatch(func(*message.Message) error { return errDeclined }),
		"leaves nothing of a message that it panics on": failsOneOfABatch(func(*message.Message) error { panic("bug") }),

		"goes on without a message whose row another transaction holds": watching(func(w *watched) {
			w.needsServer()
			release := w.hold("order-3")
			w.broker.Publish("", w.Orders, orders(8, 1)...)
			w.serve(inBatches(8, chargeAll))
			w.requireOnlyHandled(7)
			release()
			w.requireOnlyHandled(8)
			w.requireChargedOnce(8)
		}),

		"goes on without a row that is held when the batch is full": watching(func(w *watched) {
			w.needsServer()
			w.serve(inBatches(8, chargeAll))
			w.broker.Publish("", w.Orders, orders(1, 1)...)
			w.requireOnlyHandled(1)
			release := w.hold("order-3")
			w.broker.Publish("", w.Orders, orders(8, 1)...)
			w.requireOnlyHandled(8)
			release()
			w.requireOnlyHandled(9)
			w.requireChargedOnce(8)
		}),

		"charges nobody for the statements that follow a failed one": watching(func(w *watched) {
			w.settings.Retry.MaxAttempts, w.settings.Concurrency = 1, 1
			w.broker.Publish("", w.Orders, orders(8, 1)...)
			w.serve(inBatches(8, func(ctx context.Context, msgs []*message.Message) error {
				failed := middleware.BatchErrors{}
				for i, msg := range msgs {
					if failed[msg] = chargeAll(ctx, msgs[i:i+1]); msg.UUID == "order-1" {
						_, failed[msg] = inbox.Tx(ctx).ExecContext(ctx, "SELECT * FROM missing")
					}
				}
				return failed
			}))
			w.awaitHandled(7)
			w.requireChargedOnce(7)
		}),

		"refuses a second batch for one message": func(f *fixture) {
			first, second := inBatches(1, chargeAll), inBatches(1, chargeAll)
			h := f.wrap(func(msg *message.Message) ([]*message.Message, error) {
				if _, err := first(msg); err != nil {
					return nil, err
				}
				return second(msg)
			})
			for range 2 {
				require.ErrorContains(f, f.fail(h, f.newMessage("a"), permanent), "one batch only")
			}
		},

		"leaves a record of a message that takes another way": func(f *fixture) {
			batch, mails := inBatches(1, chargeAll), 0
			h := f.wrap(func(msg *message.Message) ([]*message.Message, error) {
				if msg.UUID == "mail" {
					mails++
					return nil, nil
				}
				return batch(msg)
			})
			for _, id := range []string{"first", "mail", "mail"} {
				f.deliver(h, id)
			}
			require.Equal(f, 1, mails)
		},

		"works in a handler that charges some messages by itself": func(f *fixture) {
			batch := inBatches(1, chargeAll)
			h := f.wrap(func(msg *message.Message) ([]*message.Message, error) {
				switch msg.UUID {
				case "alone":
					return chargeOnly(msg)
				case "both":
					if _, err := charge(msg); err != nil {
						return nil, err
					}
				}
				return batch(msg)
			})
			for range 2 {
				for _, id := range []string{"first", "second", "alone", "both", "third"} {
					f.deliver(h, id)
				}
				f.requireCharges(6)
			}
		},
	}.runTogether(t)
}
