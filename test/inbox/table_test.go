package inbox_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/internal/testbroker"
)

func (f *fixture) schema(config inbox.Config) string {
	config.Dialect = f.dialect
	schema, err := config.Schema()
	require.NoError(f, err)
	return schema
}

func (f *fixture) requireRefused(config inbox.Config, reason string) {
	f.Helper()
	config.Dialect = f.dialect
	_, err := inbox.New(f.Context(), f.db, config)
	require.ErrorContains(f, err, reason)
}

func TestTable(t *testing.T) {
	suite{
		"of the first format still opens": func(f *fixture) {
			dump, err := os.ReadFile(fmt.Sprintf("testdata/%s.v1.sql", f.dialect))
			require.NoError(f, err)
			require.Contains(f, string(dump), f.schema(inbox.Config{}), "teams have this SQL in their migrations")
			f.exec(string(dump))
			h := f.open(inbox.Config{SkipCreate: true}).Middleware(charge)
			ctx := f.handlerContext("charge")

			outputs, err := h(message.NewMessageWithContext(ctx, "order-1", nil))
			require.NoError(f, err)
			require.Len(f, outputs, 1)
			require.Equal(f, "receipt-1", outputs[0].UUID)
			require.Equal(f, message.Metadata{"currency": "€", "raw": "\xff"}, outputs[0].Metadata)
			require.Equal(f, `{"cents":1200}`, string(outputs[0].Payload))

			outputs, err = h(message.NewMessageWithContext(ctx, "Order-2\xff ", nil))
			require.NoError(f, err)
			require.Empty(f, outputs)
			f.requireCharges(0)
			f.deliver(h, "new")
			f.requireCharges(1)
		},

		"comes from a migration": func(f *fixture) {
			config := inbox.Config{SkipCreate: true}
			f.requireRefused(config, "spillway_inbox")
			f.exec(f.schema(config))
			f.deliver(f.open(config).Middleware(charge), "größe\n")
			var id string
			require.NoError(f, f.db.QueryRow("SELECT message_id FROM spillway_inbox").Scan(&id))
			require.Equal(f, `gr\u00f6\u00dfe\n`, id)
			require.Equal(f, 1, f.count("spillway_inbox"))
		},

		"can have a schema, and a keyword as its name": func(f *fixture) {
			schema := "main"
			if f.server != nil {
				schema = "billing"
				f.exec("CREATE SCHEMA billing")
			}
			h := f.open(inbox.Config{Table: schema + ".order"}).Middleware(charge)
			f.deliver(h, "a")
			f.deliver(h, "a")
			f.requireCharges(1)
			f.deliver(f.open(inbox.Config{Table: "select"}).Middleware(charge), "a")
			f.requireCharges(2)
		},

		"is created by processes that start together": func(f *fixture) {
			var starting errgroup.Group
			for range 8 {
				starting.Go(func() error {
					once, err := inbox.New(f.Context(), f.db, inbox.Config{Dialect: f.dialect})
					if err != nil {
						return err
					}
					return once.Close()
				})
			}
			require.NoError(f, starting.Wait())
		},

		"without its key is refused": func(f *fixture) {
			f.exec(strings.Replace(f.schema(inbox.Config{}), " PRIMARY KEY", "", 1))
			f.requireRefused(inbox.Config{}, "spillway_inbox")
		},

		"without transactions is refused": func(f *fixture) {
			if f.dialect != inbox.MySQL {
				f.Skip("MySQL only")
			}
			f.exec(strings.Replace(f.schema(inbox.Config{}), "InnoDB", "MyISAM", 1))
			f.requireRefused(inbox.Config{}, "a rollback does not undo")
		},

		"of something else is refused": func(f *fixture) { f.requireRefused(inbox.Config{Table: "charges"}, "table charges") },

		"in another dialect is refused": func(f *fixture) {
			for _, other := range []inbox.Dialect{inbox.Postgres, inbox.MySQL, inbox.SQLite} {
				if other != f.dialect {
					_, err := inbox.New(f.Context(), f.db, inbox.Config{Dialect: other, Table: string(other)})
					require.ErrorContains(f, err, "in dialect "+string(other))
				}
			}
		},
	}.run(t)
}

func TestCleanup(t *testing.T) {
	suite{
		"forgets a message after its own retention, and outlives the context of New": func(f *fixture) {
			f.deliver(f.wrap(charge), "kept")
			starting, started := context.WithCancel(f.Context())
			brief, err := inbox.New(starting, f.db, inbox.Config{Dialect: f.dialect, Retention: time.Second})
			require.NoError(f, err)
			defer brief.Close()
			started()

			h := brief.Middleware(charge)
			f.deliver(h, "forgotten")
			testbroker.Eventually(f, "a row is deleted", func() bool { return f.count("spillway_inbox") < 2 })
			f.deliver(h, "kept")
			f.requireCharges(2)
			f.deliver(h, "forgotten")
			f.requireCharges(3)
		},

		"works off a backlog in batches that each commit": func(f *fixture) {
			const backlog = 1100
			f.exec(f.schema(inbox.Config{}))
			f.insertExpired(0, backlog-1, "2001-01-01 00:00:00")
			f.insertExpired(backlog-1, backlog, "2002-01-01 00:00:00")
			// A reference to the newest row fails the batch that has it.
			keyType := map[inbox.Dialect]string{inbox.Postgres: "bytea", inbox.MySQL: "binary(32)", inbox.SQLite: "blob"}[f.dialect]
			f.exec("CREATE TABLE holds (held " + keyType + ", FOREIGN KEY (held) REFERENCES spillway_inbox (message_key))")
			f.exec("INSERT INTO holds SELECT message_key FROM spillway_inbox ORDER BY expires_at DESC LIMIT 1")

			logger := watermill.NewCaptureLogger()
			f.open(inbox.Config{Logger: logger})
			testbroker.Eventually(f, "the failure is logged", func() bool { return len(logger.Captured()[watermill.ErrorLogLevel]) > 0 })
			require.Equal(f, 100, f.count("spillway_inbox"))

			f.exec("DELETE FROM holds")
			f.open(inbox.Config{})
			testbroker.Eventually(f, "the rest is deleted", func() bool { return f.count("spillway_inbox") == 0 })
		},
	}.run(t)
}

func (f *fixture) insertExpired(from, to int, expiry string) {
	var rows []string
	for i := from; i < to; i++ {
		rows = append(rows, fmt.Sprintf("('%032d', '', '', '%s', '%[2]s')", i, expiry))
	}
	f.exec("INSERT INTO spillway_inbox (message_key, handler, message_id, handled_at, expires_at) VALUES " + strings.Join(rows, ","))
}
