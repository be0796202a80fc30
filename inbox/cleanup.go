package inbox

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/sqlstore"
)

const (
	// cleanupBatch is the most rows that one transaction deletes, so that it holds up no handler for long.
	cleanupBatch    = 1000
	cleanupTimeout  = 30 * time.Second
	cleanupInterval = time.Minute
)

// cleanUp deletes expired rows, now and at intervals, until ctx ends.
func (in *Inbox) cleanUp(ctx context.Context, interval time.Duration) {
	for {
		if err := in.deleteExpired(ctx); err != nil && ctx.Err() == nil {
			in.logger.Error("Cannot delete the inbox's expired rows", err, nil)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}

func (in *Inbox) deleteExpired(ctx context.Context) error {
	for {
		var deleted int
		err := in.table.writer.Do(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
			defer cancel()
			return sqlstore.Transact(ctx, in.table.db, in.table.cleanupIsolation(), func(tx *sql.Tx) (err error) {
				deleted, err = in.table.deleteBatch(ctx, tx)
				return err
			})
		})
		if err != nil || deleted < cleanupBatch {
			return err
		}
	}
}

func (t *table) deleteBatch(ctx context.Context, tx *sql.Tx) (deleted int, err error) {
	if t.sql.findExpired == "" {
		return affectedBy(tx.ExecContext(ctx, t.sql.deleteExpired))
	}
	var keys []any
	err = sqlstore.Query(ctx, tx, func(rows *sql.Rows) error {
		var key []byte
		err := rows.Scan(&key)
		keys = append(keys, key)
		return err
	}, t.sql.findExpired)
	if err != nil {
		return 0, err
	}
	// MariaDB turns a list of 1,000 into a join, which scans.
	for chunk := range slices.Chunk(keys, cleanupBatch/2) {
		if _, err := tx.ExecContext(ctx, t.withList(t.sql.deleteExpired, "?", len(chunk)), chunk...); err != nil {
			return 0, err
		}
	}
	return len(keys), nil
}

// cleanupIsolation keeps a database whose default is serializable from locking what the clean-up only reads.
func (t *table) cleanupIsolation() sql.IsolationLevel {
	switch t.Dialect {
	case sqlstore.Postgres:
		return sql.LevelReadCommitted
	case sqlstore.MySQL:
		return sql.LevelRepeatableRead // A binary log of statements allows no less.
	}
	return sql.LevelDefault
}
