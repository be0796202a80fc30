package middleware

import (
	"context"
	"maps"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
)

// inSharedTransaction has the member's inbox, if it has one, put each call of h in a transaction.
func inSharedTransaction(m *member, h BatchFunc) BatchFunc {
	if m.inbox == nil {
		return h
	}
	// The inbox rolls back on any error, so BatchErrors that blame nobody must reach it as nil.
	plain := func(ctx context.Context, msgs []*message.Message) error {
		err := h(ctx, slices.Clone(msgs))
		named, ok := culpritsIn(err, msgs)
		if ok && !slices.ContainsFunc(slices.Collect(maps.Values(named)), func(err error) bool { return err != nil }) {
			return nil
		}
		return err
	}
	record := attempt.RecordIn(m.msg.Context())
	return func(ctx context.Context, msgs []*message.Message) error { return record.Transact(ctx, msgs, plain) }
}

// inOwnTransaction is for a message whose handler has written through the inbox before it came to the batch.
func inOwnTransaction(record attempt.Record, h BatchFunc) BatchFunc {
	return func(ctx context.Context, msgs []*message.Message) error { return h(record.Attach(ctx), msgs) }
}
