package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

// ErrNoID is the permanent failure of a message that cannot be told from its duplicates.
var ErrNoID = errors.New("inbox: the message has no UUID and no message-id, and no Config.FallbackID gave it an ID")

// Inbox records in a table which messages each handler has handled. It is safe for concurrent use.
type Inbox struct {
	config Config
	table  *table
	logger watermill.LoggerAdapter

	stopCleanup context.CancelFunc
	cleanup     sync.WaitGroup
}

// New creates the table if it is missing, and checks that it works. ctx bounds only that.
// From then until [Inbox.Close], expired rows are deleted in the background.
func New(ctx context.Context, db *sql.DB, config Config) (*Inbox, error) {
	if db == nil {
		return nil, errors.New("inbox: the database is nil")
	}
	if err := config.validate(); err != nil {
		return nil, err
	}
	table := newTable(db, config)
	if err := table.Prepare(ctx, db, table.sql.create, config.SkipCreate, table.check); err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}

	logger := cmp.Or[watermill.LoggerAdapter](config.Logger, watermill.NopLogger{})
	cleanupCtx, stopCleanup := context.WithCancel(context.WithoutCancel(ctx))
	in := &Inbox{
		table:       table,
		config:      config,
		logger:      logger.With(watermill.LogFields{"table": table.Name}),
		stopCleanup: stopCleanup,
	}
	in.cleanup.Go(func() { in.cleanUp(cleanupCtx, min(cleanupInterval, config.retention())) })
	return in, nil
}

// Close stops the deleting of expired rows, and leaves the database open. The error is always nil.
func (in *Inbox) Close() error {
	in.stopCleanup()
	in.cleanup.Wait()
	return nil
}

// Middleware runs each attempt in a transaction, which the handler gets from [Tx]. Add it after the preset's
// middleware, or after [middleware.Retry], to the router or to single handlers.
//
// The transaction records the handler's name and the message's ID: what Config.ID returns, else its UUID, else its AMQP
// message-id, else what Config.FallbackID returns. It is committed if the handler succeeds, together with the messages that the
// handler returns. After an error, a panic, a nack or the end of the message's context it is rolled back.
// A handler's own ack is held back until the commit.
//
// A duplicate does not reach the handler. It succeeds, and returns the stored messages again with the same UUIDs.
// If the first delivery is still running, the duplicate waits for its outcome. That wait costs no attempt.
//
// A [middleware.Batch] has one transaction for each call of its function, which gets no duplicates.
// Any error rolls that back. After [middleware.BatchErrors], the function is called again with the other messages.
//
// While the database is down, errors are marked with [middleware.Unavailable].
func (in *Inbox) Middleware(h message.HandlerFunc) message.HandlerFunc {
	var r route
	return func(msg *message.Message) ([]*message.Message, error) {
		e, err := in.newEntry(msg, &r)
		if err != nil {
			return nil, middleware.Permanent(err)
		}
		if !attempt.IsManual(msg.Context()) {
			return e.run(msg.Context(), h)
		}
		// A second ManualAck, inside the transaction, waits for the handler's verdict and returns any but an ack as an error.
		outputs, err := e.run(msg.Context(), middleware.ManualAck(h))
		if err == nil {
			msg.Ack()
		}
		return outputs, err
	}
}

func (in *Inbox) newEntry(msg *message.Message, r *route) (*entry, error) {
	ctx := msg.Context()
	e := &entry{inbox: in, route: r, msg: msg, row: row{handler: message.HandlerNameFromCtx(ctx), messageID: in.idOf(msg)}}
	if e.row.messageID == "" {
		return nil, ErrNoID
	}
	// The second transaction would wait for the first for ever.
	if outer := entryIn(ctx); outer != nil && outer.inbox == in && outer.row == e.row {
		return nil, errAddedTwice
	}
	if state := attempt.Enclosing(msg); state != nil && state.Job != nil {
		e.state = state
		e.followTrail()
	}
	return e, nil
}

func (in *Inbox) idOf(msg *message.Message) string {
	if in.config.ID != nil {
		if id := in.config.ID(msg); id != "" {
			return id
		}
	}
	if msg.UUID != "" {
		return msg.UUID
	}
	if delivery, _ := preset.DeliveryFromCtx(msg.Context()); delivery.MessageId != "" {
		return delivery.MessageId
	}
	if in.config.FallbackID != nil {
		return in.config.FallbackID(msg)
	}
	return ""
}

// Tx returns the transaction of the message or the batch that ctx belongs to. Leave its Commit and Rollback to the inbox,
// and return every error that it gives you.
//
// It panics if ctx does not come from a handler under [Inbox.Middleware].
func Tx(ctx context.Context) *sql.Tx {
	e := entryIn(ctx)
	if e == nil {
		panic(errors.New("inbox.Tx: the context has no transaction: it must be that of a message or a batch under Inbox.Middleware"))
	}
	e.usedTx.Store(true)
	if u := e.unit.Load(); u != nil {
		return u.tx.Tx
	}
	return e.inbox.table.endedTx
}
