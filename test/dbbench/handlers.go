package main

import (
	"context"
	"database/sql"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/outbox"
)

const createCharges = `CREATE TABLE charges (id bigserial PRIMARY KEY, message_id text NOT NULL, body bytea NOT NULL)`

// newHandler returns a handler that inserts a row into charges for each message.
type newHandler func(*sql.DB, *inbox.Inbox) message.HandlerFunc

func insertCharge(ctx context.Context, tx *sql.Tx, msg *message.Message) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO charges (message_id, body) VALUES ($1, $2)`, msg.UUID, []byte(msg.Payload))
	return err
}

func inTransaction(db *sql.DB, _ *inbox.Inbox) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		tx, err := db.BeginTx(msg.Context(), nil)
		if err != nil {
			return nil, err
		}
		defer func() { _ = tx.Rollback() }()
		if err := insertCharge(msg.Context(), tx, msg); err != nil {
			return nil, err
		}
		return nil, tx.Commit()
	}
}

func inInbox(_ *sql.DB, once *inbox.Inbox) message.HandlerFunc {
	return once.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		return nil, insertCharge(msg.Context(), inbox.Tx(msg.Context()), msg)
	})
}

// inInboxWithOutput does not publish the output, which would cost the same without the inbox.
func inInboxWithOutput(_ *sql.DB, once *inbox.Inbox) message.HandlerFunc {
	h := once.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		receipt := message.NewMessage(watermill.NewUUID(), msg.Payload)
		return []*message.Message{receipt}, insertCharge(msg.Context(), inbox.Tx(msg.Context()), msg)
	})
	return func(msg *message.Message) ([]*message.Message, error) {
		_, err := h(msg)
		return nil, err
	}
}

// inBatches inserts a batch in one statement, which is its own transaction.
func inBatches(db *sql.DB, _ *inbox.Inbox) message.HandlerFunc {
	return batchesThrough(func(context.Context) outbox.Tx { return db })
}

func inInboxInBatches(_ *sql.DB, once *inbox.Inbox) message.HandlerFunc {
	return once.Middleware(batchesThrough(func(ctx context.Context) outbox.Tx { return inbox.Tx(ctx) }))
}

func batchesThrough(txOf func(context.Context) outbox.Tx) message.HandlerFunc {
	h := middleware.Batch{Size: 100, Wait: 50 * time.Millisecond}.Handler(func(ctx context.Context, msgs []*message.Message) error {
		ids, bodies := make([]string, len(msgs)), make([][]byte, len(msgs))
		for i, msg := range msgs {
			ids[i], bodies[i] = msg.UUID, msg.Payload
		}
		_, err := txOf(ctx).ExecContext(ctx, `INSERT INTO charges (message_id, body) SELECT * FROM unnest($1::text[], $2::bytea[])`, ids, bodies)
		return err
	})
	return func(msg *message.Message) ([]*message.Message, error) { return nil, h(msg) }
}
