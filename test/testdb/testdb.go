// Package testdb gives tests real databases: a SQLite file, or a throwaway PostgreSQL, MariaDB or MySQL server.
// It registers their drivers.
package testdb

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	_ "github.com/go-sql-driver/mysql" // "mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // "pgx"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite" // "sqlite"

	"github.com/spillway/spillway/internal/testbroker"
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

// Through returns the database as a proxy reaches it, which the test can cut or silence.
func (d Database) Through(t testing.TB, server *Server) (Database, *testbroker.Proxy) {
	t.Helper()
	address := fmt.Sprint("127.0.0.1:", server.Port)
	proxy := testbroker.NewProxy(t, "amqp://"+address)
	d.DSN = strings.Replace(d.DSN, address, proxy.Address, 1)
	return d, proxy
}

var reportSkip sync.Once

func skipUnlessAll(t testing.TB) {
	t.Helper()
	if os.Getenv(AllEnv) != "1" {
		const reason = "tests on PostgreSQL, MariaDB and MySQL are left out: `make test-all` runs them (" + AllEnv + "=1)"
		reportSkip.Do(func() { fmt.Fprintln(os.Stderr, reason) })
		t.Skip(reason)
	}
}

// Private starts a server for this test alone. It skips the test unless AllEnv is set, and then a missing server is a failure.
func Private(t testing.TB, engine Engine) *Server {
	t.Helper()
	skipUnlessAll(t)
	server, err := Start(engine)
	require.NoError(t, err)
	t.Cleanup(server.Remove)
	return server
}
