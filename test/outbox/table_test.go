package outbox_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/outbox"
)

func (f *fixture) dropTables() {
	f.exec("DROP TABLE spillway_outbox;\nDROP TABLE spillway_outbox_relay")
}

func (f *fixture) schema() string {
	schema, err := f.config().Schema()
	require.NoError(f, err)
	return schema
}

func TestTable(t *testing.T) {
	suite{
		"of the first format still opens": func(f *fixture) {
			dump, err := os.ReadFile("testdata/" + f.kind.Dialect + ".v1.sql")
			require.NoError(f, err)
			require.Contains(f, string(dump), f.schema(), "teams have this SQL in their migrations")
			f.dropTables()
			config := f.config()
			config.SkipCreate = true
			_, err = outbox.New(f.Context(), f.db, config)
			require.ErrorContains(f, err, "table spillway_outbox")
			f.exec(strings.ReplaceAll(string(dump), "'orders'", "'"+f.queue+"'"))
			f.box, err = outbox.New(f.Context(), f.db, config)
			require.NoError(f, err)

			f.commit(f.queue, event("a/4"))
			f.relay()
			got := f.broker.Take(f.queue, 5)
			f.requireAllInOrder(5, uuidsOf(got))
			require.Equal(f, "a/1", uuidsOf(got)[0])
			require.Equal(f, "a", got[0].Headers["account"])
			require.Equal(f, "\xff", got[0].Headers["raw"])
			require.Equal(f, `{"cents":1200}`, string(got[0].Body))
			require.True(f, f.cancel("reminder"))
		},

		"can have a schema, and a keyword as its name": func(f *fixture) {
			config := f.config()
			config.Table = "main.order"
			if f.kind.Server != nil {
				f.exec("CREATE SCHEMA IF NOT EXISTS main")
			}
			var err error
			f.box, err = outbox.New(f.Context(), f.db, config)
			require.NoError(f, err)
			f.commit(f.queue, event("a/1"), event("a/2"), event("a/3"))
			require.True(f, f.cancel("a/2"))
			f.relay()
			require.Equal(f, []string{"a/1", "a/3"}, f.take(f.queue, 2))
		},

		"is created by processes that start together": func(f *fixture) {
			f.dropTables()
			var starting errgroup.Group
			for range 6 {
				db := f.database.Open(f)
				starting.Go(func() error { _, err := outbox.New(f.Context(), db, f.config()); return err })
			}
			require.NoError(f, starting.Wait())
			require.Zero(f, f.rows())
		},

		"without transactions is refused": func(f *fixture) {
			if f.kind.Dialect != "mysql" {
				f.Skip("MySQL only")
			}
			f.dropTables()
			f.exec(strings.ReplaceAll(f.schema(), "InnoDB", "MyISAM"))
			_, err := outbox.New(f.Context(), f.db, f.config())
			require.ErrorContains(f, err, "a rollback does not undo")
		},

		"with a damaged row holds back only that row's key": func(f *fixture) {
			f.commit(f.queue, event("a/1"))
			f.exec("UPDATE spillway_outbox SET metadata = 'damaged'")
			f.commit(f.queue, event("a/2"), event("b/1"))
			f.relay()
			f.awaitHealth(f.box.Health, "stored metadata cannot be read")
			require.Equal(f, []string{"b/1"}, f.take(f.queue, 1))
		},
	}.run(t)
}
