package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/middleware"
)

const (
	// maxClaims bounds the tries to record a message. Duplicates that wait for the same row can fail each other,
	// with a deadlock on MySQL or a serialization failure on PostgreSQL.
	maxClaims = 4

	// inquiryTimeout is how long the database gets to answer a question about a failure.
	inquiryTimeout = 5 * time.Second
)

var (
	errAddedTwice     = errors.New("inbox: the middleware was added twice to this handler")
	errWrongOrder     = errors.New("inbox: the middleware must be added after the one that retries, so that each attempt has its own transaction")
	errEndedByHandler = errors.New("inbox: the handler must not commit or roll back the transaction")
	errNacked         = errors.New("the handler nacked the message")
)

// txAttempt is one call of a handler, in one transaction.
type txAttempt struct {
	inbox *Inbox
	msg   *message.Message
	row   row
	// tx is the transaction that has inserted row.
	tx *transaction
}

type attemptKey struct{}

func attemptIn(ctx context.Context) *txAttempt {
	a, _ := ctx.Value(attemptKey{}).(*txAttempt)
	return a
}

func (a *txAttempt) run(ctx context.Context, h message.HandlerFunc) ([]*message.Message, error) {
	// The second transaction would wait for the first for ever.
	if outer := attemptIn(ctx); outer != nil && outer.inbox == a.inbox && outer.row == a.row {
		return nil, middleware.Permanent(errAddedTwice)
	}
	duplicate, stored, err := a.claim(ctx)
	if err != nil {
		return nil, err
	}
	if duplicate {
		a.inbox.logger.Debug("Skipping a duplicate message", watermill.LogFields{"handler": a.row.handler, "message_id": label(a.row.messageID)})
		return restoreOutputs(ctx, stored)
	}
	defer a.tx.close() // also after a panic or a Goexit

	outputs, err := a.call(ctx, h)
	if err != nil {
		return nil, a.rollBack(ctx, err)
	}
	return a.commit(ctx, outputs)
}

// runManual is run for a message that nothing will ack unless the inbox does.
func (a *txAttempt) runManual(ctx context.Context, h message.HandlerFunc) ([]*message.Message, error) {
	// A second ManualAck, inside the transaction, waits for the handler's verdict and returns any but an ack as an error.
	outputs, err := a.run(ctx, middleware.ManualAck(h))
	if err == nil {
		a.msg.Ack()
	}
	return outputs, err
}

// claim opens a.tx and inserts the row. For a duplicate it returns the stored outputs, and leaves no transaction open.
func (a *txAttempt) claim(ctx context.Context) (duplicate bool, stored []byte, err error) {
	for try := 1; ; try++ {
		if a.tx, err = a.inbox.table.begin(ctx); err != nil {
			return false, nil, unavailable(ctx, fmt.Errorf("inbox: cannot begin a transaction: %w", err))
		}
		var inserted bool
		if inserted, err = a.tx.insert(ctx, a.row); inserted {
			return false, nil, nil
		}
		if err == nil {
			stored, err = a.tx.selectOutputs(ctx, a.row)
		}
		a.tx.close()
		if err == nil {
			return true, stored, nil
		}
		if try == maxClaims || ctx.Err() != nil {
			err = fmt.Errorf("inbox: cannot record the message: %w", cmp.Or(ctx.Err(), err))
			if a.inbox.table.writer != nil {
				// SQLite locks no single row, so what failed this message would have failed any.
				return false, nil, unavailable(ctx, err)
			}
			return false, nil, a.markIfDown(ctx, err)
		}
	}
}

// call gives the handler a twin of the message, so that an ack cannot reach the broker before the commit.
func (a *txAttempt) call(ctx context.Context, h message.HandlerFunc) ([]*message.Message, error) {
	ctx, retriedInside := flow.WatchAttempts(context.WithValue(ctx, attemptKey{}, a), a.msg)
	twin := message.NewMessageWithContext(ctx, a.msg.UUID, a.msg.Payload)
	twin.Metadata = a.msg.Metadata

	outputs, err := h(twin)
	// A CQRS processor returns nil for a message with no name, which is then parked, and must not be on record for its replay.
	err = cmp.Or(err, attempt.FailedCallIn(ctx))
	switch {
	case retriedInside():
		// A message that was parked in there would look handled, and its replay would be skipped.
		return nil, middleware.Permanent(errWrongOrder)
	case flow.Closed(twin.Nacked()):
		return nil, middleware.Requeue(cmp.Or(err, errNacked))
	}
	return outputs, err
}

// rollBack ends the transaction of a handler that has failed with err, and returns the attempt's error.
func (a *txAttempt) rollBack(ctx context.Context, err error) error {
	switch rollbackErr := a.tx.Rollback(); {
	case rollbackErr == nil:
		return err // The database has answered, so the error is the handler's own.
	case errors.Is(rollbackErr, sql.ErrTxDone) && ctx.Err() == nil:
		return middleware.Permanent(fmt.Errorf("%w: %w", errEndedByHandler, err))
	}
	a.tx.close()
	return a.markIfDown(ctx, err)
}

func (a *txAttempt) commit(ctx context.Context, outputs []*message.Message) ([]*message.Message, error) {
	err := a.storeOutputs(ctx, outputs)
	if err == nil {
		err = a.tx.Commit()
	}
	switch {
	case err == nil:
		return outputs, nil
	case errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil:
		// Not worth retrying: if the handler has committed, a retry would pass as a duplicate with no outputs.
		return nil, middleware.Permanent(errEndedByHandler)
	}
	a.tx.close()

	// The commit may have worked, and only its answer been lost.
	inquiry, release := flow.WithNewTimeout(ctx, inquiryTimeout)
	defer release()
	if stored, err := a.inbox.table.committedOutputs(inquiry, a.row); err == nil {
		return restoreOutputs(ctx, stored)
	}
	return nil, a.markIfDown(ctx, fmt.Errorf("inbox: cannot commit: %w", cmp.Or(ctx.Err(), err)))
}

func (a *txAttempt) storeOutputs(ctx context.Context, outputs []*message.Message) error {
	if len(outputs) == 0 {
		return nil
	}
	pipeline.RemoveBookkeeping(ctx, outputs)
	encoded, err := encodeOutputs(outputs)
	if err != nil {
		return err
	}
	return a.tx.updateOutputs(ctx, a.row, encoded)
}

func restoreOutputs(ctx context.Context, stored []byte) ([]*message.Message, error) {
	// The outputs keep the context's values, such as a trace. An ack cancels it, and can come before they are published.
	outputs, err := decodeOutputs(context.WithoutCancel(ctx), stored)
	if err != nil {
		return nil, middleware.Permanent(fmt.Errorf("inbox: the message has been handled, but its stored outputs cannot be read: %w", err))
	}
	return outputs, nil
}

// markIfDown marks err as Unavailable if the database cannot record any message.
// The error alone does not tell: a message can break its own connection, or wait in vain for its own row.
func (a *txAttempt) markIfDown(ctx context.Context, err error) error {
	inquiry, release := flow.WithNewTimeout(ctx, inquiryTimeout)
	defer release()
	down := a.inbox.table.try(inquiry, newTrialRow())
	if down == nil || flow.Cancelled(ctx) {
		return err
	}
	// Side by side, so that a handler's Requeue prevails.
	return fmt.Errorf("%w (%w)", err, middleware.Unavailable(fmt.Errorf("the database is unavailable: %w", down)))
}

// unavailable marks an error that cannot be the message's, unless a shutdown caused it.
func unavailable(ctx context.Context, err error) error {
	if flow.Cancelled(ctx) {
		return err
	}
	return middleware.Unavailable(err)
}
