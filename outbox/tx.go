package outbox

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// Tx is an open transaction on the outbox's database: a *sql.Tx, a *sqlx.Tx,
// the Statement.ConnPool of a transaction of GORM, or the result of [Pgx].
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

func checkTx(tx Tx) error {
	if _, isPool := tx.(interface{ Stats() sql.DBStats }); isPool {
		return errors.New("outbox: that is the database and not a transaction, so a rollback would not undo this")
	}
	if tx == nil || tx == (*sql.Tx)(nil) {
		return errors.New("outbox: the transaction is nil")
	}
	return nil
}

// Pgx makes a Tx of a native pgx.Tx: write box.Publisher(outbox.Pgx(tx)). The type parameter spares this package an import of pgx.
func Pgx[Tag interface{ RowsAffected() int64 }](tx interface {
	Exec(ctx context.Context, query string, args ...any) (Tag, error)
}) Tx {
	if tx == nil {
		return nil
	}
	return &pgxTx[Tag]{tx.Exec}
}

type pgxTx[Tag interface{ RowsAffected() int64 }] struct {
	exec func(context.Context, string, ...any) (Tag, error)
}

func (tx *pgxTx[Tag]) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	tag, err := tx.exec(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	return driver.RowsAffected(tag.RowsAffected()), nil
}
