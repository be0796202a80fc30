package attempt

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
)

// BatchFunc is middleware.BatchFunc.
type BatchFunc = func(ctx context.Context, msgs []*message.Message) error

// Record is a message under the inbox, as a batch sees it.
type Record interface {
	// JoinBatch gives up the message's own transaction. Messages of one group can share another.
	// It reports false if the transaction is in use already, so that the message must be handled in it, alone.
	// It returns an error if an earlier batch has put the message on record.
	JoinBatch() (group any, joined bool, _ error)
	// Attach returns ctx with the message's transaction.
	Attach(ctx context.Context) context.Context
	// Transact calls h with those of msgs that are not duplicates, in one transaction. After any error, nothing is committed.
	Transact(ctx context.Context, msgs []*message.Message, h BatchFunc) error
}

type recordKey struct{}

// heldRecord names its attempt, since some Pub/Subs carry a context on to the messages that a handler publishes.
type heldRecord struct {
	Record
	handler string
}

// WithRecord returns the context for a handler under the inbox.
func WithRecord(ctx context.Context, record Record) context.Context {
	return context.WithValue(ctx, recordKey{}, heldRecord{record, message.HandlerNameFromCtx(ctx)})
}

// RecordIn returns nil unless the handler that ctx belongs to runs under the inbox.
func RecordIn(ctx context.Context) Record {
	if held, ok := ctx.Value(recordKey{}).(heldRecord); ok && held.handler == message.HandlerNameFromCtx(ctx) {
		return held.Record
	}
	return nil
}
