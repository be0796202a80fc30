// Package testdb gives tests real databases: a SQLite file, or a throwaway PostgreSQL or MariaDB server.
// It registers the drivers for all three.
package testdb

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	_ "github.com/go-sql-driver/mysql" // "mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // "pgx"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite" // "sqlite"
)

// AllEnv names the variable that, set to 1, turns on the tests that need a database server.
const AllEnv = "SPILLWAY_TEST_ALL"

// Database holds the arguments of sql.Open, so that another process can open it too.
type Database struct {
	Driver, DSN string
}

// Open returns a pool of connections that is closed when the test ends.
func (d Database) Open(t testing.TB) *sql.DB {
	t.Helper()
	db, err := sql.Open(d.Driver, d.DSN)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// SQLite returns an empty database that is deleted when the test ends.
func SQLite(t testing.TB) Database { return SQLiteIn(t.TempDir()) }

// SQLiteIn returns a database in dir that several processes can share.
func SQLiteIn(dir string) Database {
	return Database{
		Driver: "sqlite",
		DSN:    "file:" + filepath.Join(dir, "test.db") + "?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=foreign_keys(on)",
	}
}

var reportSkip sync.Once

// Private starts a server for this test alone. It skips the test unless AllEnv is set, and then a missing server is a failure.
func Private(t testing.TB, engine Engine) *Server {
	t.Helper()
	if os.Getenv(AllEnv) != "1" {
		const reason = "tests on PostgreSQL and MariaDB are left out: `make test-all` runs them (" + AllEnv + "=1)"
		reportSkip.Do(func() { fmt.Fprintln(os.Stderr, reason) })
		t.Skip(reason)
	}
	server, err := Start(engine)
	require.NoError(t, err)
	t.Cleanup(server.Remove)
	return server
}
