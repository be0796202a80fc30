package testdb_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/test/testdb"
)

func TestServerKeepsItsDataThroughAKill(t *testing.T) {
	for _, engine := range []testdb.Engine{testdb.Postgres, testdb.MariaDB} {
		t.Run(engine.String(), func(t *testing.T) {
			t.Parallel()
			server := testdb.Private(t, engine)
			database, err := server.NewDatabase()
			require.NoError(t, err)
			db := database.Open(t)
			_, err = db.Exec("CREATE TABLE kept AS SELECT 7 AS n")
			require.NoError(t, err)

			server.Kill()
			require.Error(t, db.Ping())
			require.NoError(t, server.Start())

			var n int
			require.NoError(t, database.Open(t).QueryRow("SELECT n FROM kept").Scan(&n))
			require.Equal(t, 7, n)
		})
	}
}
