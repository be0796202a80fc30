package inbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/sqlstore"
)

// table runs the inbox's SQL. Its callers hold the writer, unless a method says otherwise.
type table struct {
	sqlstore.Table
	db        *sql.DB
	sql       statements
	isolation sql.IsolationLevel
	writer    *sqlstore.Writer
	// endedTx fails every statement. Tx returns it for a message that has no transaction.
	endedTx *sql.Tx
}

func newTable(db *sql.DB, config Config) *table {
	name := config.table()
	return &table{Table: name, db: db, sql: config.statements(), isolation: config.Isolation, writer: sqlstore.WriterOf(db, name.Dialect)}
}

// withList returns a statement with n items as its {list}.
func (t *table) withList(statement, item string, n int) string {
	return t.Number(strings.Replace(statement, "{list}", item+strings.Repeat(", "+item, n-1), 1))
}

// lookUp returns the stored outputs of those rows that are committed. It takes no lock.
func (t *table) lookUp(ctx context.Context, rows []row) (map[row][]byte, error) {
	onRecord := map[row][]byte{}
	for chunk := range slices.Chunk(rows, maxRowsInStatement) {
		byKey, keys := map[string]row{}, make([]any, len(chunk))
		for i, r := range chunk {
			key := r.key()
			byKey[string(key)], keys[i] = r, key
		}
		err := sqlstore.Query(ctx, t.db, func(found *sql.Rows) error {
			var key, outputs []byte
			err := found.Scan(&key, &outputs)
			onRecord[byKey[string(key)]] = outputs
			return err
		}, t.withList(t.sql.lookUp, "?", len(chunk)), keys...)
		if err != nil {
			return nil, err
		}
	}
	return onRecord, nil
}

// isRowLocked reports, without waiting, whether an open transaction holds r. It is false if the database does not tell.
func (t *table) isRowLocked(ctx context.Context, r row) bool {
	switch t.Dialect {
	case sqlstore.MySQL:
		return isLocked(t.db.QueryRowContext(ctx, t.sql.tryLock, r.key()).Scan(new(int)))
	case sqlstore.Postgres:
		tx, err := t.begin(ctx, ctx, idleMargin)
		if err != nil {
			return false
		}
		defer tx.close()
		tx.lockWait = time.Millisecond
		_, err = tx.insert(ctx, []row{r})
		return isLocked(err)
	}
	return false
}

func newTrialRow() row { return row{handler: "spillway.trial", messageID: rand.Text()} }

// try returns nil if the table can record a message now. It writes r, which must be new, and rolls that back.
func (t *table) try(ctx context.Context, r row) error {
	tx, err := t.begin(ctx, ctx, idleLimit(inquiryTimeout))
	if err != nil {
		return err
	}
	defer tx.close()
	tx.lockWait = 0 // for as long as ctx allows
	if _, err := tx.insert(ctx, []row{r}); err != nil {
		return err
	}
	switch insertedAgain, err := tx.insert(ctx, []row{r}); {
	case err != nil:
		return err
	case insertedAgain > 0:
		return errors.New("message_key is not the primary key")
	}
	return tx.storeOutputs(ctx, r, []byte("[]"))
}

// check returns nil if the table is there, and does all that the inbox relies on. It takes the writer itself.
func (t *table) check(ctx context.Context) error {
	return t.writer.Do(ctx, func() error {
		trial := newTrialRow()
		if err := t.try(ctx, trial); err != nil {
			return err
		}
		if kept, err := t.lookUp(ctx, []row{trial}); err != nil || len(kept) > 0 {
			return cmp.Or(err, errors.New("a rollback does not undo a write to it"))
		}
		return sqlstore.Transact(ctx, t.db, sql.LevelDefault, func(tx *sql.Tx) error { t.endedTx = tx; return nil })
	})
}
