package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/flow"
)

// maxClaims bounds the tries that fail for a cause other than a lock, such as a connection that had gone stale.
const maxClaims = 4

var (
	errOnRecord = errors.New("its row is there, but cannot be read")
	errRowInUse = errors.New("inbox: another transaction is handling a message with this ID")
)

// claim opens u.tx, which lasts as long as lifetime, and inserts a row for each entry.
// It drops the entries that are on record, or whose rows another transaction holds. timeout is the handler's, or 0.
func (u *unit) claim(ctx, lifetime context.Context, timeout time.Duration) (err error) {
	t := u.inbox.table
	u.dropLocked(ctx, func(e *entry) bool { return e.lockWaits() > 0 })
	for failures := 0; len(u.entries) > 0; {
		if u.tx, err = t.begin(ctx, lifetime, idleLimit(timeout)); err != nil {
			return u.cannotBegin(ctx, fmt.Errorf("inbox: cannot begin a transaction: %w", err))
		}
		var inserted int
		inserted, err = u.tx.insert(ctx, rowsOf(u.entries))
		// If ctx ends just as a statement succeeds, the driver can close the connection, and the handler would be charged for that.
		if err = cmp.Or(err, ctx.Err()); err == nil && inserted == len(u.entries) {
			for _, e := range u.entries {
				e.unit.Store(u)
				e.noteNoCommit()
			}
			return nil
		}
		u.tx.close()
		u.tx = nil

		before := len(u.entries)
		if err == nil {
			err = u.dropDuplicates(ctx)
		} else if isLocked(err) && before > 1 {
			u.dropLocked(ctx, func(*entry) bool { return true })
		}
		if len(u.entries) < before {
			continue
		}
		failure := fmt.Errorf("inbox: cannot record the message: %w", cmp.Or(ctx.Err(), err, errOnRecord))
		switch contended := isLocked(err) || isConflict(err); {
		case isLocked(err) && u.first.state != nil:
			return u.first.awaitLock(failure)
		case contended && flow.Sleep(conflictWaits.Initial, ctx.Done()):
			// A duplicate waits here for the outcome of the first, unless it can be postponed.
		case ctx.Err() != nil || failures == maxClaims-1:
			return u.cannotRecord(ctx, failure)
		default:
			failures++
		}
	}
	return nil
}

func (u *unit) dropDuplicates(ctx context.Context) error {
	onRecord, err := u.inbox.table.lookUp(ctx, rowsOf(u.entries))
	for _, e := range u.entries {
		if stored, ok := onRecord[e.row]; ok {
			e.foundOnRecord(stored)
		}
	}
	u.dropSettled()
	return err
}

// dropLocked postpones those of the suspects whose rows another transaction holds. It does not wait for that transaction.
func (u *unit) dropLocked(ctx context.Context, suspect func(*entry) bool) {
	for _, e := range u.entries {
		if e.state != nil && suspect(e) && u.inbox.table.isRowLocked(ctx, e.row) {
			e.refusal = e.awaitLock(errRowInUse)
		}
	}
	u.dropSettled()
}

func (u *unit) cannotBegin(ctx context.Context, err error) error {
	pool := u.inbox.table.db.Stats()
	poolIsFull := errors.Is(err, context.DeadlineExceeded) && pool.MaxOpenConnections > 0 && pool.InUse >= pool.MaxOpenConnections
	switch {
	case u.first.state == nil:
	case isLocked(err):
		return u.first.awaitLock(err)
	case poolIsFull:
		return u.first.awaitLock(fmt.Errorf("%w: all %d connections of the pool are in use", err, pool.MaxOpenConnections))
	}
	return unavailable(ctx, err)
}

func (u *unit) cannotRecord(ctx context.Context, err error) error {
	timedOut := u.first.state != nil && errors.Is(err, context.DeadlineExceeded)
	if u.inbox.table.writer != nil && !timedOut {
		// SQLite locks no single row, so what failed this message would have failed any.
		return unavailable(ctx, err)
	}
	if err = u.markIfDown(ctx, err); timedOut && attempt.MarkOf(err).Directive == attempt.Unmarked {
		return u.first.awaitLock(err)
	}
	return err
}
