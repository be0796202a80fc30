package inbox

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/sqlstore"
)

// maxRowsInStatement keeps a statement within every database's limit on parameters.
const maxRowsInStatement = 1000

// transaction is one in which messages are recorded. It waits only briefly for their
// rows, and the database ends it if it goes silent. Neither setting outlasts it.
type transaction struct {
	*sql.Tx
	table *table
	conn  *sql.Conn
	// abort rolls it back, from any goroutine.
	abort   context.CancelFunc
	aborted <-chan struct{}
	// idleLimit is how long it may be silent, and lockWait how long an insert waits on PostgreSQL.
	idleLimit, lockWait time.Duration

	changedSession, committed, closed bool
}

// begin opens a transaction within ctx, which the caller must close. It is rolled back when lifetime ends.
func (t *table) begin(ctx, lifetime context.Context, idleLimit time.Duration) (*transaction, error) {
	lifetime, abort := context.WithCancel(lifetime)
	defer context.AfterFunc(ctx, abort)()
	tx := &transaction{table: t, abort: abort, aborted: lifetime.Done(), idleLimit: idleLimit, lockWait: 100 * time.Millisecond}

	// Like DB.BeginTx, get past the connections that have died in the pool.
	err := driver.ErrBadConn
	for tries := t.db.Stats().Idle + 2; errors.Is(err, driver.ErrBadConn) && tries > 0; tries-- {
		if tx.conn, err = t.db.Conn(ctx); err != nil {
			break
		}
		if tx.Tx, err = tx.conn.BeginTx(lifetime, &sql.TxOptions{Isolation: t.isolation}); err == nil {
			return tx, nil
		}
		_ = tx.conn.Close()
	}
	abort()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, err
}

func (tx *transaction) commit() error {
	err := tx.Commit()
	tx.committed = err == nil
	return err
}

// close rolls back whatever has not been committed, and gives the connection back.
func (tx *transaction) close() {
	if tx.closed {
		return
	}
	tx.closed = true
	if flow.Closed(tx.aborted) && tx.table.Dialect != sqlstore.SQLite {
		go tx.release() // The rollback is under way, and a silent server would keep it waiting.
	} else {
		tx.release()
	}
}

func (tx *transaction) release() {
	defer tx.abort()
	ctx, cancel := context.WithTimeout(context.Background(), inquiryTimeout)
	defer cancel()
	var err error
	// The transaction may still be open: SQLite keeps one whose commit has failed, and an abort's rollback can be on its way.
	// The next query on SQLite would then see its rows, and restoring MySQL's autocommit would commit them.
	if !tx.committed && tx.Rollback() != nil && tx.table.Dialect != sqlstore.Postgres {
		_, err = tx.conn.ExecContext(ctx, "ROLLBACK")
	}
	if tx.changedSession {
		if err == nil {
			_, err = tx.conn.ExecContext(ctx, tx.table.sql.restoreSession)
		}
		if err != nil {
			_ = tx.conn.Raw(func(any) error { return driver.ErrBadConn }) // The pool drops it.
		}
	}
	_ = tx.conn.Close()
}

// insert returns how many of the rows were not there already.
func (tx *transaction) insert(ctx context.Context, rows []row) (inserted int, err error) {
	s := tx.table.sql
	if err := tx.limitSession(ctx); err != nil {
		return 0, err
	}
	type keyedRow struct {
		row
		key []byte
	}
	keyed := make([]keyedRow, len(rows))
	for i, r := range rows {
		keyed[i] = keyedRow{r, r.key()}
	}
	// In one order, so that batches with the same messages do not deadlock.
	slices.SortFunc(keyed, func(a, b keyedRow) int { return bytes.Compare(a.key, b.key) })

	for chunk := range slices.Chunk(keyed, maxRowsInStatement) {
		var args []any
		for _, r := range chunk {
			args = append(args, r.key, sqlstore.Label(r.handler), sqlstore.Label(r.messageID))
		}
		n, err := tx.runInsert(ctx, tx.table.withList(s.insert, s.insertedRow, len(chunk)), args)
		if inserted += n; err != nil {
			return 0, err
		}
	}
	if s.endLockLimit != "" && inserted == len(rows) {
		_, err = tx.ExecContext(ctx, s.endLockLimit)
	}
	return inserted, err
}

func (tx *transaction) limitSession(ctx context.Context) error {
	if tx.changedSession || tx.table.sql.limitSession == "" {
		return nil
	}
	tx.changedSession = true
	_, err := tx.ExecContext(ctx, strings.Replace(tx.table.sql.limitSession, "{idle}", fmt.Sprint(int(tx.idleLimit.Seconds())), 1))
	return err
}

func (tx *transaction) runInsert(ctx context.Context, statement string, args []any) (inserted int, err error) {
	if tx.table.Dialect == sqlstore.Postgres {
		limits := []any{fmt.Sprint(tx.lockWait.Milliseconds()), fmt.Sprint(tx.idleLimit.Milliseconds())}
		err = tx.QueryRowContext(ctx, statement, append(limits, args...)...).Scan(&inserted, new(string))
		return inserted, err
	}
	return affectedBy(tx.ExecContext(ctx, statement, args...))
}

func (tx *transaction) storeOutputs(ctx context.Context, r row, outputs []byte) error {
	affected, err := affectedBy(tx.ExecContext(ctx, tx.table.sql.storeOutputs, outputs, r.key()))
	if err == nil && affected == 0 {
		return errors.New("the database has rolled the transaction back")
	}
	return err
}

func affectedBy(result sql.Result, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	affected, err := result.RowsAffected()
	return int(affected), err
}
