package inbox_test

import (
	"context"
	"database/sql/driver"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
)

// diesInHandler kills the server after the charge, and requires this mark of a handler that then does last.
func diesInHandler(want mark, last func(*message.Message) error) func(*fixture) {
	return func(f *fixture) {
		f.needsServer()
		once := f.open(inbox.Config{})
		h := once.Middleware(chargeThen(func(msg *message.Message) error { f.server.Kill(); return last(msg) }))
		_ = f.fail(h, f.newMessage("a"), want)
		_ = f.fail(h, f.newMessage("b"), unavailable)
		require.NoError(f, f.server.Start())
		f.requireRolledBack(once)
	}
}

func TestDatabase(t *testing.T) {
	suite{
		"that dies before the commit is unavailable": diesInHandler(unavailable, func(*message.Message) error { return nil }),
		"that dies under the handler's SQL is unavailable": diesInHandler(unavailable, func(msg *message.Message) error {
			_, err := charge(msg)
			return err
		}),
		"that dies is unavailable, though the handler blames the message": diesInHandler(unavailable, func(*message.Message) error {
			return middleware.Permanent(errDeclined)
		}),

		"that has lost the table is unavailable": func(f *fixture) {
			h := f.wrap(charge)
			f.exec("DROP TABLE spillway_inbox")
			require.ErrorContains(f, f.fail(h, f.newMessage("a"), unavailable), "spillway_inbox")
			f.requireRolledBack(f.open(inbox.Config{}))
		},

		"that is read-only is unavailable": func(f *fixture) {
			f.db.SetMaxOpenConns(1)
			h := f.wrap(charge)
			f.exec(map[inbox.Dialect]string{
				inbox.Postgres: "SET default_transaction_read_only = on",
				inbox.MySQL:    "SET SESSION TRANSACTION READ ONLY",
				inbox.SQLite:   "PRAGMA query_only = on",
			}[f.dialect])
			_ = f.fail(h, f.newMessage("a"), unavailable)
		},

		"with no connection to spare is unavailable": func(f *fixture) {
			f.db.SetMaxOpenConns(1)
			h := f.wrap(charge)
			taken, err := f.db.Conn(f.Context())
			require.NoError(f, err)
			defer taken.Close()
			_ = f.fail(h, f.withTimeout(f.newMessage("a")), unavailable)
		},

		"is not unavailable to a duplicate that waits in vain": func(f *fixture) {
			f.needsServer()
			once := f.open(inbox.Config{})
			f.deliver(once.Middleware(chargeThen(func(*message.Message) error {
				require.ErrorIs(f, f.fail(once.Middleware(charge), f.withTimeout(f.newMessage("a")), unmarked), context.DeadlineExceeded)
				return nil
			})), "a")
			f.requireCharges(1)
		},

		"of SQLite needs no busy timeout within one process": func(f *fixture) {
			if f.dialect != inbox.SQLite {
				f.Skip("SQLite only")
			}
			f.database.DSN, _, _ = strings.Cut(f.database.DSN, "?")
			f.db = f.database.Open(f)
			once := f.open(inbox.Config{})
			results := make(chan error, 16)
			for i := range cap(results) {
				go func() { _, err := once.Middleware(charge)(f.newMessage(strings.Repeat("m", i+1))); results <- err }()
			}
			for range cap(results) {
				require.NoError(f, testbroker.Receive(f, results))
			}
		},

		"that commits, but whose answer is lost, has handled the message": func(f *fixture) {
			var loseAnswer atomic.Bool
			f.commitThrough(func(tx driver.Tx) error {
				err := tx.Commit()
				if err == nil && loseAnswer.Load() {
					return io.ErrUnexpectedEOF
				}
				return err
			})
			h := f.wrap(charge)
			loseAnswer.Store(true)
			receipt := f.deliver(h, "a")[0].UUID
			require.Equal(f, receipt, f.deliver(h, "a")[0].UUID)
			require.Equal(f, 1, f.count("charges WHERE receipt = '"+receipt+"'"))
			f.requireCharges(1)
		},
	}.run(t)
}
