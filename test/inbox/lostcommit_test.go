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

// commitThrough reopens the fixture's database, with commit in place of each of the driver's.
func (f *fixture) commitThrough(commit func(driver.Tx) error) {
	f.db = sql.OpenDB(hookedConnector{f.db.Driver(), f.database.DSN, commit})
	f.Cleanup(func() { _ = f.db.Close() })
}

type hookedConnector struct {
	driver driver.Driver
	dsn    string
	commit func(driver.Tx) error
}

func (c hookedConnector) Driver() driver.Driver { return c.driver }

func (c hookedConnector) Connect(context.Context) (driver.Conn, error) {
	conn, err := c.driver.Open(c.dsn)
	return hookedConn{conn, c.commit}, err
}

type hookedConn struct {
	driver.Conn
	commit func(driver.Tx) error
}

func (c hookedConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	tx, err := c.Conn.(driver.ConnBeginTx).BeginTx(ctx, options)
	return hookedTx{tx, c.commit}, err
}

type hookedTx struct {
	driver.Tx
	commit func(driver.Tx) error
}

func (tx hookedTx) Commit() error { return tx.commit(tx.Tx) }

func TestATransactionThatTheDatabaseHasGivenUp(t *testing.T) {
	suite{
		"is no success if SQLite's driver leaves it open": func(f *fixture) {
			if f.dialect != inbox.SQLite {
				f.Skip("SQLite only")
			}
			var failsNext atomic.Bool
			f.commitThrough(func(tx driver.Tx) error {
				if failsNext.Swap(false) {
					return errors.New("FOREIGN KEY constraint failed")
				}
				return tx.Commit()
			})
			f.db.SetMaxOpenConns(1)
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
