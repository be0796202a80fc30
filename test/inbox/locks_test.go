package inbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
)

const waitsForLock = "A message waits for a lock in the database"

// hold has another replica's handler keep these messages' rows, until release makes it fail.
func (f *fixture) hold(ids ...string) (release func()) {
	return f.holdIn(f.open(inbox.Config{}), 0, ids...)
}

func (f *fixture) holdIn(once *inbox.Inbox, timeout time.Duration, ids ...string) (release func()) {
	holding, released := make(chan struct{}), make(chan struct{})
	h := once.Middleware(chargeThen(func(*message.Message) error { holding <- struct{}{}; <-released; return errDeclined }))
	ctx := f.handlerContext("charge")
	var running sync.WaitGroup
	for _, id := range ids {
		running.Go(func() {
			ctx, cancel := context.WithCancel(ctx)
			if timeout > 0 {
				defer cancel()
				ctx, cancel = context.WithTimeout(ctx, timeout)
			}
			defer cancel()
			_, _ = h(message.NewMessageWithContext(ctx, id, []byte(id)))
		})
	}
	release = sync.OnceFunc(func() { close(released); running.Wait() })
	f.Cleanup(release)
	for range ids {
		testbroker.Receive(f, holding)
	}
	return release
}

func TestWaitingCostsNoAttempt(t *testing.T) {
	suite{
		"for the rows of a host that has died, which the database frees in the end": watching(func(w *watched) {
			w.needsServer()
			const deadTimeout = 10 * time.Second
			database, network := w.database.Through(w, w.server)
			dead, err := inbox.New(w.Context(), database.Open(w), inbox.Config{Dialect: w.dialect})
			require.NoError(w, err)
			defer dead.Close()
			w.holdIn(dead, deadTimeout, "order-0", "order-1", "order-2", "order-3")
			network.Silence()
			defer network.Down()

			w.settings.Concurrency, w.settings.Retry.AttemptTimeout = 4, 10*time.Second
			w.broker.Publish("", w.Orders, orders(100, 1)...)
			w.serve(chargeOnly)
			w.awaitLog(waitsForLock)
			w.requireOnlyHandled(100)
			w.requireChargedOnce(100)
		}),

		"for a slow call of the same message, and holds up no other": watching(func(w *watched) {
			w.needsServer()
			release := w.hold("order-0", "order-1")
			w.settings.Concurrency = 1
			w.broker.Publish("", w.Orders, orders(30, 1)...)
			w.serve(chargeOnly)
			w.requireOnlyHandled(28)
			w.awaitLog(waitsForLock)
			release()
			w.requireOnlyHandled(30)
		}),

		"for as many slow calls as the prefetch has room for": watching(func(w *watched) {
			w.needsServer()
			release := w.hold("order-0", "order-1", "order-2", "order-3")
			w.settings.Concurrency, w.settings.Prefetch = 4, 0
			w.broker.Publish("", w.Orders, orders(100, 1)...)
			w.serve(chargeOnly)
			w.awaitHandled(96)
			release()
			w.awaitHandled(100)
			w.requireChargedOnce(100)
		}),

		"for a lock that the handler's own statement gives up on": watching(func(w *watched) {
			if w.dialect != inbox.Postgres {
				w.Skip("PostgreSQL only")
			}
			var calls atomic.Int32
			w.broker.Publish("", w.Orders, orders(1, 1)...)
			w.serve(func(msg *message.Message) ([]*message.Message, error) {
				if calls.Add(1) > 4 {
					return chargeOnly(msg)
				}
				_, err := inbox.Tx(msg.Context()).Exec("DO $$ BEGIN RAISE lock_not_available; END $$")
				return nil, err
			})
			w.requireOnlyHandled(1)
		}),

		"among serializable transactions on a small table": watching(func(w *watched) {
			if w.dialect != inbox.Postgres {
				w.Skip("PostgreSQL only")
			}
			w.exec(w.schema(inbox.Config{}))
			w.insertExpired(0, 200, "2999-01-01 00:00:00")
			w.exec("ANALYZE spillway_inbox")
			w.db.SetMaxIdleConns(16)
			w.config.Isolation = sql.LevelSerializable
			w.broker.Publish("", w.Orders, orders(400, 1)...)
			calls := make(chan struct{}, 4000)
			w.serve(func(*message.Message) ([]*message.Message, error) {
				calls <- struct{}{}
				return message.Messages{message.NewMessage(watermill.NewUUID(), nil)}, nil
			})
			w.requireOnlyHandled(400)
			require.Len(w, calls, 400)
		}),

		"for the one writer, or for a connection": watching(func(w *watched) {
			const n, work = 16, 400 * time.Millisecond
			w.db.SetMaxOpenConns(1)
			w.settings.Retry.AttemptTimeout = n * work * 2 / 3
			w.broker.Publish("", w.Orders, orders(n, 1)...)
			w.serve(func(msg *message.Message) ([]*message.Message, error) {
				time.Sleep(work)
				return charge(msg)
			})
			w.requireOnlyHandled(n)
			w.requireEachOnce(n, w.broker.Take(w.Receipts, n))
		}),

		"for a reader of SQLite without its write-ahead log": watching(func(w *watched) {
			if w.dialect != inbox.SQLite {
				w.Skip("SQLite only")
			}
			w.exec("PRAGMA journal_mode = delete")
			w.database.DSN, _, _ = strings.Cut(w.database.DSN, "?")
			w.database.DSN += "?_pragma=busy_timeout(50)"
			w.db = w.database.Open(w)
			w.serve(chargeOnly)
			reader, err := w.database.Open(w).Begin()
			require.NoError(w, err)
			require.NoError(w, reader.QueryRow("SELECT count(*) FROM charges").Scan(new(int)))
			w.broker.Publish("", w.Orders, orders(3, 1)...)
			w.awaitLog(waitsForLock)
			require.NoError(w, reader.Rollback())
			w.requireOnlyHandled(3)
			w.requireChargedOnce(3)
		}),

		"but a handler that reports a conflict every time is charged in the end": func(f *fixture) {
			if f.dialect != inbox.Postgres {
				f.Skip("PostgreSQL only")
			}
			calls := 0
			h := middleware.Retry{MaxAttempts: 1}.Middleware(f.wrap(func(msg *message.Message) ([]*message.Message, error) {
				calls++
				_, err := inbox.Tx(msg.Context()).Exec("DO $$ BEGIN RAISE serialization_failure; END $$")
				return nil, err
			}))
			require.ErrorContains(f, f.fail(h, f.newMessage("a"), unmarked), "40001")
			require.Equal(f, 11, calls)
		},
	}.runTogether(t)
}

func TestLocks(t *testing.T) {
	suite{
		"of the clean-up do not wait for a slow handler": func(f *fixture) {
			f.needsServer()
			f.hold("slow")
			f.insertExpired(0, 100, "2001-01-01 00:00:00")
			h := f.wrap(charge)
			testbroker.Eventually(f, "the expired rows are deleted", func() bool { return f.count("spillway_inbox") == 0 })
			for i := range 20 {
				f.deliver(h, fmt.Sprint(i))
			}
		},

		"are waited for by the handler, and by the pool's next user, as the database is set up": func(f *fixture) {
			f.needsServer()
			f.db.SetMaxOpenConns(1)
			ask := map[inbox.Dialect][2]string{
				inbox.Postgres: {"SHOW lock_timeout", "SHOW idle_in_transaction_session_timeout"},
				inbox.MySQL:    {"SELECT @@innodb_lock_wait_timeout", "SELECT @@wait_timeout"},
			}[f.dialect]
			f.exec(map[inbox.Dialect]string{inbox.Postgres: "SET lock_timeout = '7s'", inbox.MySQL: "SET innodb_lock_wait_timeout = 7"}[f.dialect])
			settings := func() (values [2]string) {
				for i, query := range ask {
					require.NoError(f, f.db.QueryRow(query).Scan(&values[i]))
				}
				return values
			}
			before := settings()
			h := f.wrap(chargeThen(func(msg *message.Message) error {
				var inHandler string
				require.NoError(f, inbox.Tx(msg.Context()).QueryRow(ask[0]).Scan(&inHandler))
				require.Equal(f, before[0], inHandler)
				return nil
			}))
			for range 2 {
				f.deliver(h, "a")
				require.Equal(f, before, settings())
			}
		},

		"work with pgx as it is set up for PgBouncer": func(f *fixture) {
			if f.dialect != inbox.Postgres {
				f.Skip("PostgreSQL only")
			}
			f.database.DSN += "&default_query_exec_mode=exec"
			f.db = f.database.Open(f)
			h := f.wrap(charge)
			require.Equal(f, f.deliver(h, "a")[0].UUID, f.deliver(h, "a")[0].UUID)
		},
	}.runTogether(t)
}
