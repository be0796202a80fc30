package compat

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/test/testdb"
)

func TestEachReleaseSharesAnInboxWithTodaysCode(t *testing.T) {
	onEachRelease(t, 2, func(t *testing.T, r release) {
		builds := r.build(t, "inbox")
		for dialect, engine := range map[inbox.Dialect]*testdb.Engine{inbox.SQLite: nil, inbox.Postgres: &testdb.Postgres, inbox.MySQL: &testdb.MariaDB} {
			t.Run(string(dialect), func(t *testing.T) {
				t.Parallel()
				newDatabase := func() (testdb.Database, error) { return testdb.SQLite(t), nil }
				if engine != nil {
					newDatabase = testdb.Private(t, *engine).NewDatabase
				}
				for _, versions := range [][2]string{{"release", "today"}, {"today", "release"}} {
					db, err := newDatabase()
					require.NoError(t, err)
					deliver := func(version, id string) string {
						return run(t, builds, "./"+version, string(dialect), db.Driver, db.DSN, id)
					}
					// The first version creates the table. Each then gets a duplicate of what the other has handled.
					for i, version := range versions {
						id, other := fmt.Sprint("order-", i), versions[1-i]
						receipt := "receipt-of-" + version + ` map["raw":"\xff"] "12 €\xff"`
						assert.Equal(t, "charged; "+receipt, deliver(version, id))
						assert.Equal(t, receipt, deliver(other, id), "in a table of %s", versions[0])
					}
				}
			})
		}
	})
}
