package inbox

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"

	"golang.org/x/sync/semaphore"
)

// table runs the inbox's SQL.
type table struct {
	db        *sql.DB
	sql       statements
	isolation sql.IsolationLevel
	// writer is set for SQLite. Transactions take turns here, because SQLite has them poll for its one lock, or fail.
	writer *semaphore.Weighted
}

func newTable(db *sql.DB, config Config) *table {
	t := &table{db: db, sql: config.statements(), isolation: config.Isolation}
	if config.Dialect == SQLite {
		t.writer = semaphore.NewWeighted(1)
	}
	return t
}

// transaction is rolled back when the context that began it ends.
type transaction struct {
	*sql.Tx
	table  *table
	closed bool
}

// begin opens a transaction, which the caller must close.
func (t *table) begin(ctx context.Context) (*transaction, error) {
	if t.writer != nil {
		if err := t.writer.Acquire(ctx, 1); err != nil {
			return nil, err
		}
	}
	tx, err := t.db.BeginTx(ctx, &sql.TxOptions{Isolation: t.isolation})
	if err != nil {
		t.releaseWriter()
		return nil, err
	}
	return &transaction{Tx: tx, table: t}, nil
}

// close rolls back whatever has not been committed.
func (tx *transaction) close() {
	if !tx.closed {
		tx.closed = true
		_ = tx.Rollback()
		tx.table.releaseWriter()
	}
}

func (t *table) releaseWriter() {
	if t.writer != nil {
		t.writer.Release(1)
	}
}

// insert reports false if r is there already.
func (tx *transaction) insert(ctx context.Context, r row) (inserted bool, err error) {
	affected, err := tx.exec(ctx, tx.table.sql.insert, r.key(), label(r.handler), label(r.messageID))
	return affected > 0, err
}

func (tx *transaction) updateOutputs(ctx context.Context, r row, outputs []byte) error {
	affected, err := tx.exec(ctx, tx.table.sql.updateOutputs, outputs, r.key())
	if err == nil && affected == 0 {
		return errors.New("the database has rolled the transaction back")
	}
	return err
}

// selectOutputs returns sql.ErrNoRows if r is not there.
func (tx *transaction) selectOutputs(ctx context.Context, r row) (outputs []byte, err error) {
	err = tx.QueryRowContext(ctx, tx.table.sql.selectOutputs, r.key()).Scan(&outputs)
	return outputs, err
}

func (tx *transaction) exec(ctx context.Context, statement string, args ...any) (affected int64, err error) {
	result, err := tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// commitAll runs statements in one transaction, and returns how many rows the last affected.
func (t *table) commitAll(ctx context.Context, statements ...string) (affected int64, err error) {
	tx, err := t.begin(ctx)
	if err != nil {
		return 0, err
	}
	defer tx.close()
	for _, statement := range statements {
		if affected, err = tx.exec(ctx, statement); err != nil {
			return 0, err
		}
	}
	return affected, tx.Commit()
}

// committedOutputs is selectOutputs in a transaction of its own.
func (t *table) committedOutputs(ctx context.Context, r row) ([]byte, error) {
	tx, err := t.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer tx.close()
	return tx.selectOutputs(ctx, r)
}

func newTrialRow() row { return row{handler: "spillway.trial", messageID: rand.Text()} }

// try returns nil if the table can record a message now. It writes r, which must be new, and rolls that back.
func (t *table) try(ctx context.Context, r row) error {
	tx, err := t.begin(ctx)
	if err != nil {
		return err
	}
	defer tx.close()
	if _, err := tx.insert(ctx, r); err != nil {
		return err
	}
	switch insertedTwice, err := tx.insert(ctx, r); {
	case err != nil:
		return err
	case insertedTwice:
		return errors.New("message_key is not the primary key")
	}
	return tx.updateOutputs(ctx, r, []byte("[]"))
}

// check returns nil if the table is there, and does all that the inbox relies on.
func (t *table) check(ctx context.Context) error {
	trial := newTrialRow()
	if err := t.try(ctx, trial); err != nil {
		return err
	}
	_, err := t.committedOutputs(ctx, trial)
	switch {
	case err == nil:
		return errors.New("a rollback does not undo a write to it")
	case errors.Is(err, sql.ErrNoRows):
		return nil
	}
	return err
}

// checkOrCreate runs no DDL while the table is in order, since that takes locks and needs more privileges.
func (t *table) checkOrCreate(ctx context.Context) error {
	if t.check(ctx) == nil {
		return nil
	}
	// This can fail only because another process was first, so the check has the last word.
	_, createErr := t.commitAll(ctx, t.sql.create...)
	err := t.check(ctx)
	if err != nil && createErr != nil {
		return fmt.Errorf("cannot create it: %w", createErr)
	}
	return err
}
