package inbox_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
)

// forgetfulDriver fails a commit and leaves its transaction open, as SQLite does and some of its drivers allow.
type forgetfulDriver struct {
	inner     driver.Driver
	dsn       string
	failsNext *atomic.Bool
}

func (d forgetfulDriver) Driver() driver.Driver { return d.inner }

func (d forgetfulDriver) Connect(context.Context) (driver.Conn, error) {
	conn, err := d.inner.Open(d.dsn)
	return forgetfulConn{conn, d.failsNext}, err
}

type forgetfulConn struct {
	driver.Conn
	failsNext *atomic.Bool
}

func (c forgetfulConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	tx, err := c.Conn.(driver.ConnBeginTx).BeginTx(ctx, options)
	return forgetfulTx{tx, c.failsNext}, err
}

type forgetfulTx struct {
	driver.Tx
	failsNext *atomic.Bool
}

func (tx forgetfulTx) Commit() error {
	if tx.failsNext.Swap(false) {
		return errors.New("FOREIGN KEY constraint failed")
	}
	return tx.Tx.Commit()
}

func TestATransactionThatTheDatabaseHasGivenUp(t *testing.T) {
	suite{
		"is no success if SQLite's driver leaves it open": func(f *fixture) {
			if f.dialect != inbox.SQLite {
				f.Skip("SQLite only")
			}
			var failsNext atomic.Bool
			f.db = sql.OpenDB(forgetfulDriver{f.db.Driver(), f.database.DSN, &failsNext})
			f.db.SetMaxOpenConns(1)
			f.Cleanup(func() { _ = f.db.Close() })
			once := f.open(inbox.Config{})

			_ = f.fail(once.Middleware(chargeThen(func(*message.Message) error { failsNext.Store(true); return nil })), f.newMessage("a"), unmarked)
			f.requireCharges(0)
			f.deliver(once.Middleware(charge), "a")
			f.requireCharges(1)
		},

		"takes with it what the handler writes afterwards on MySQL": func(f *fixture) {
			if f.dialect != inbox.MySQL {
				f.Skip("MySQL only")
			}
			f.db.SetMaxOpenConns(1)
			_ = f.fail(f.wrap(func(msg *message.Message) ([]*message.Message, error) {
				// A deadlock does the same.
				_, err := inbox.Tx(msg.Context()).ExecContext(msg.Context(), "ROLLBACK")
				require.NoError(f, err)
				return chargeThen(func(*message.Message) error { return errDeclined })(msg)
			}), f.newMessage("a"), unmarked)
			f.requireCharges(0)
			require.Equal(f, 1, f.count("dual WHERE @@autocommit"), "the session is as it was")
		},
	}.run(t)
}
