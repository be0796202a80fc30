package inbox_test

import (
	"context"
	"database/sql"
	"runtime"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
)

// requireRolledBack checks that the message "a" has left nothing behind, and can still be handled.
func (f *fixture) requireRolledBack(once *inbox.Inbox) {
	f.Helper()
	f.requireCharges(0)
	require.Len(f, f.deliver(once.Middleware(charge), "a"), 1)
	f.requireCharges(1)
	testbroker.Eventually(f, "every connection is back in the pool", func() bool { return f.db.Stats().InUse == 0 })
}

// rollsBack requires that a handler that charges and then does last fails with this mark, and leaves nothing behind.
func rollsBack(want mark, last func(*message.Message) error) func(*fixture) {
	return func(f *fixture) {
		once, msg := f.open(inbox.Config{}), f.newMessage("a")
		_ = f.fail(once.Middleware(chargeThen(last)), msg, want)
		require.False(f, flow.Closed(msg.Acked()), "acked")
		f.requireRolledBack(once)
	}
}

func endsAbruptly(end func()) func(*fixture) {
	return func(f *fixture) {
		once := f.open(inbox.Config{})
		h := once.Middleware(chargeThen(func(*message.Message) error { end(); return nil }))
		require.Error(f, guard.Call(func() error { _, _ = h(f.newMessage("a")); return nil }))
		f.requireRolledBack(once)
	}
}

func TestAttemptIsRolledBack(t *testing.T) {
	suite{
		"after an error":          rollsBack(unmarked, func(*message.Message) error { return errDeclined }),
		"after a permanent error": rollsBack(permanent, func(*message.Message) error { return middleware.Permanent(errDeclined) }),
		"after bad SQL": rollsBack(unmarked, func(msg *message.Message) error {
			_, err := inbox.Tx(msg.Context()).Exec("INSERT INTO missing VALUES (1)")
			return err
		}),
		"after a nack":                rollsBack(requeue, func(msg *message.Message) error { msg.Nack(); return nil }),
		"after an ack and an error":   rollsBack(unmarked, func(msg *message.Message) error { msg.Ack(); return errDeclined }),
		"by the handler, which fails": rollsBack(permanent, func(msg *message.Message) error { return inbox.Tx(msg.Context()).Rollback() }),
		"after a panic":               endsAbruptly(func() { panic("bug") }),
		"after a Goexit":              endsAbruptly(runtime.Goexit),

		"after a shutdown, though the handler succeeds": func(f *fixture) {
			once := f.open(inbox.Config{})
			ctx, cancel := context.WithCancel(f.Context())
			h := once.Middleware(chargeThen(func(*message.Message) error { cancel(); return nil }))
			for range 2 { // The second is cancelled before it begins.
				require.ErrorIs(f, f.fail(h, message.NewMessageWithContext(ctx, "a", nil), unmarked), context.Canceled)
			}
			f.requireRolledBack(once)
		},

		"after its deadline, which is the message's own failure": func(f *fixture) {
			once := f.open(inbox.Config{})
			for _, result := range []error{nil, context.DeadlineExceeded} {
				h := once.Middleware(chargeThen(func(msg *message.Message) error { <-msg.Context().Done(); return result }))
				require.ErrorIs(f, f.fail(h, f.withTimeout(f.newMessage("a")), unmarked), context.DeadlineExceeded)
			}
			f.requireRolledBack(once)
		},

		"after a commit that the database refuses": func(f *fixture) {
			if f.dialect != inbox.Postgres {
				f.Skip("needs a deferred unique constraint")
			}
			f.exec("CREATE TABLE seats (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
			rollsBack(unmarked, func(msg *message.Message) error {
				_, err := inbox.Tx(msg.Context()).Exec("INSERT INTO seats VALUES (1), (1)")
				return err
			})(f)
		},

		"after the message breaks its own connection, which is no outage": func(f *fixture) {
			f.needsServer()
			kill := map[inbox.Dialect]string{
				inbox.Postgres: "SELECT pg_terminate_backend(pg_backend_pid())",
				inbox.MySQL:    "KILL connection_id()",
			}[f.dialect]
			rollsBack(unmarked, func(msg *message.Message) error {
				_, err := inbox.Tx(msg.Context()).Exec(kill)
				return err
			})(f)
		},

		"after outputs that are too large, which is no outage": func(f *fixture) {
			if f.dialect != inbox.MySQL {
				f.Skip("the limit is a gigabyte")
			}
			once := f.open(inbox.Config{})
			var limit int
			require.NoError(f, f.db.QueryRow("SELECT @@max_allowed_packet").Scan(&limit))
			_ = f.fail(once.Middleware(func(msg *message.Message) ([]*message.Message, error) {
				outputs, err := charge(msg)
				return append(outputs, message.NewMessage("large", make([]byte, limit))), err
			}), f.newMessage("a"), unmarked)
			f.requireRolledBack(once)
		},
	}.run(t)
}

func TestMisuseFailsClearly(t *testing.T) {
	suite{
		"a handler that commits": func(f *fixture) {
			h := f.wrap(chargeThen(func(msg *message.Message) error { return inbox.Tx(msg.Context()).Commit() }))
			require.ErrorContains(f, f.fail(h, f.newMessage("a"), permanent), "must not commit")
		},
		"the middleware twice": func(f *fixture) {
			once := f.open(inbox.Config{})
			require.ErrorContains(f, f.fail(once.Middleware(once.Middleware(charge)), f.newMessage("a"), permanent), "added twice")
			f.requireRolledBack(once)
		},
		"the middleware before Retry": func(f *fixture) {
			once := f.open(inbox.Config{})
			h := once.Middleware(middleware.Retry{}.Middleware(charge))
			require.ErrorContains(f, f.fail(h, f.newMessage("a"), permanent), "must be added after")
			f.requireRolledBack(once)
		},
		"a transaction that is kept": func(f *fixture) {
			var kept *sql.Tx
			f.deliver(f.wrap(chargeThen(func(msg *message.Message) error { kept = inbox.Tx(msg.Context()); return nil })), "a")
			_, err := kept.Exec("DELETE FROM charges")
			require.ErrorIs(f, err, sql.ErrTxDone)
		},
	}.run(t)
}
