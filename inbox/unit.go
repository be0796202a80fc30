package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/middleware"
)

// inquiryTimeout is how long the database gets to answer a question about a failure.
const inquiryTimeout = 5 * time.Second

// unit is one call of a handler, in one transaction: a message, or a batch.
type unit struct {
	inbox *Inbox
	// entries are at first all the messages, and after open those that tx has inserted rows for.
	entries []*entry
	// first stands for them all where they are postponed together.
	first *entry
	tx    *transaction

	hasWriter bool
	// stopClock ends the context that open has returned, if that is a new one.
	stopClock func()
}

// open claims the rows, and returns the context for the handler. There is no transaction if no entry is left.
// Where Spillway has set the deadline, the time that the claim has waited is not taken from the handler's.
func (u *unit) open(ctx context.Context) (context.Context, error) {
	u.first = u.entries[0]
	timeout := flow.TimeLeft(ctx)
	if u.first.state == nil || timeout == 0 {
		if err := u.takeWriter(ctx); err != nil {
			return nil, err
		}
		return ctx, u.claim(ctx, ctx, timeout)
	}

	live, release := flow.WithoutDeadline(ctx)
	u.stopClock = release
	if err := u.takeWriter(live); err != nil {
		return nil, err
	}
	claiming, claimed := context.WithTimeout(live, timeout)
	defer claimed()
	if err := u.claim(claiming, live, timeout); err != nil {
		return nil, err
	}
	calling, called := context.WithTimeout(live, timeout)
	u.stopClock = func() { called(); release() }
	if u.tx != nil {
		context.AfterFunc(calling, u.tx.abort)
	}
	return calling, nil
}

func (u *unit) takeWriter(ctx context.Context) error {
	if err := u.inbox.table.writer.Acquire(ctx); err != nil {
		return unavailable(ctx, fmt.Errorf("inbox: cannot begin a transaction: %w", err))
	}
	u.hasWriter = true
	return nil
}

// detach lets outputs be published after end.
func (u *unit) detach(outputs []*message.Message) {
	if u.stopClock == nil {
		return
	}
	for _, output := range outputs {
		if output != nil {
			output.SetContext(context.WithoutCancel(output.Context()))
		}
	}
}

// close rolls back whatever has not been committed, and leaves the database to others.
func (u *unit) close() {
	if u.tx != nil {
		u.tx.close()
	}
	if u.hasWriter {
		u.hasWriter = false
		u.inbox.table.writer.Release()
	}
}

func (u *unit) end() {
	u.close()
	if u.stopClock != nil {
		u.stopClock()
	}
}

// rollBack ends the transaction of a handler that has failed with err, and returns the attempt's error.
func (u *unit) rollBack(ctx context.Context, err error) error {
	switch rollbackErr := u.tx.Rollback(); {
	case rollbackErr == nil && hasLost(err):
		return u.afterConflict(err)
	case rollbackErr == nil:
		return err // The database has answered, so the error is the handler's own.
	case errors.Is(rollbackErr, sql.ErrTxDone) && ctx.Err() == nil:
		return middleware.Permanent(fmt.Errorf("%w: %w", errEndedByHandler, err))
	}
	u.tx.close()
	return u.markIfDown(ctx, err)
}

// commit stores the outputs too. If only the database's answer is lost, it makes the entries duplicates and succeeds.
func (u *unit) commit(ctx context.Context) error {
	err := ctx.Err()
	if e := u.entries[0]; err == nil && e.stored != nil {
		err = u.tx.storeOutputs(ctx, e.row, e.stored)
	}
	if err == nil {
		err = u.tx.commit()
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil:
		// Not worth retrying: if the handler has committed, a retry would pass as a duplicate with no outputs.
		return middleware.Permanent(errEndedByHandler)
	}
	u.tx.close()
	switch failure := fmt.Errorf("inbox: cannot commit: %w", err); {
	case isConflict(err):
		return u.afterConflict(failure)
	case isLocked(err) && u.first.state != nil:
		return u.first.awaitLock(failure)
	}

	inquiry, release := flow.WithNewTimeout(ctx, inquiryTimeout)
	defer release()
	if onRecord, err := u.inbox.table.lookUp(inquiry, rowsOf(u.entries)); err == nil && len(onRecord) == len(u.entries) {
		for _, e := range u.entries {
			e.duplicate, e.stored = true, onRecord[e.row]
		}
		return nil
	}
	return u.markIfDown(ctx, fmt.Errorf("inbox: cannot commit: %w", cmp.Or(ctx.Err(), err)))
}

// markIfDown marks err as Unavailable if the database cannot record any message.
// The error alone does not tell: a message can break its own connection, or wait in vain for its own row.
func (u *unit) markIfDown(ctx context.Context, err error) error {
	inquiry, release := flow.WithNewTimeout(ctx, inquiryTimeout)
	defer release()
	down := u.inbox.table.try(inquiry, newTrialRow())
	if down == nil || isLocked(down) || isConflict(down) || flow.Cancelled(ctx) {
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

func rowsOf(entries []*entry) []row {
	rows := make([]row, len(entries))
	for i, e := range entries {
		rows[i] = e.row
	}
	return rows
}

// dropSettled keeps the entries that the handler may still be called with.
func (u *unit) dropSettled() {
	u.entries = slices.DeleteFunc(u.entries, func(e *entry) bool { return e.duplicate || e.refusal != nil })
}
