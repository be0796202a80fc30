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
	table      *table
	fallbackID func(*message.Message) string
	logger     watermill.LoggerAdapter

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
	prepare := table.checkOrCreate
	if config.SkipCreate {
		prepare = table.check
	}
	if err := prepare(ctx); err != nil {
		return nil, fmt.Errorf("inbox: table %s, in dialect %s: %w", config.tableName(), config.Dialect, err)
	}

	logger := cmp.Or[watermill.LoggerAdapter](config.Logger, watermill.NopLogger{})
	cleanupCtx, stopCleanup := context.WithCancel(context.WithoutCancel(ctx))
	in := &Inbox{
		table:       table,
		fallbackID:  config.FallbackID,
		logger:      logger.With(watermill.LogFields{"table": config.tableName()}),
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
// The transaction records the handler's name and the message's ID: its UUID, else its AMQP message-id,
// else what Config.FallbackID returns. It is committed if the handler succeeds, together with the messages that the
// handler returns. After an error, a panic, a nack or the end of the message's context it is rolled back.
// A handler's own ack is held back until the commit.
//
// A duplicate does not reach the handler. It succeeds, and returns the stored messages again with the same UUIDs.
// If the first delivery is still running, the duplicate waits for its outcome.
//
// While the database is down, errors are marked with [middleware.Unavailable].
func (in *Inbox) Middleware(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		id := in.idOf(msg)
		if id == "" {
			return nil, middleware.Permanent(ErrNoID)
		}
		a := &txAttempt{
			inbox: in,
			msg:   msg,
			row:   row{handler: message.HandlerNameFromCtx(msg.Context()), messageID: id},
		}
		if attempt.IsManual(msg.Context()) {
			return a.runManual(msg.Context(), h)
		}
		return a.run(msg.Context(), h)
	}
}

func (in *Inbox) idOf(msg *message.Message) string {
	if msg.UUID != "" {
		return msg.UUID
	}
	if delivery, _ := preset.DeliveryFromCtx(msg.Context()); delivery.MessageId != "" {
		return delivery.MessageId
	}
	if in.fallbackID != nil {
		return in.fallbackID(msg)
	}
	return ""
}

// Tx returns the transaction of the message that ctx belongs to. Leave its Commit and Rollback to the inbox,
// and return every error that it gives you.
//
// It panics if ctx does not come from a message under [Inbox.Middleware].
func Tx(ctx context.Context) *sql.Tx {
	a := attemptIn(ctx)
	if a == nil {
		panic(errors.New("inbox.Tx: the context has no transaction: it must be that of one message under Inbox.Middleware, and not of a batch"))
	}
	return a.tx.Tx
}
