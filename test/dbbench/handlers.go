package main

import (
	"context"
	"database/sql"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/inbox"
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
