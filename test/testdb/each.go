package testdb

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/spillway/spillway/internal/testbroker"
)

// Kind is a kind of database, on which a test makes databases of its own.
type Kind struct {
	// Name is sqlite, postgres, mariadb or mysql. Dialect is as the inbox and the outbox spell it.
	Name, Dialect string
	// Server is nil for SQLite.
	Server *Server
}

// NewDatabase returns an empty database.
func (k Kind) NewDatabase(t testing.TB) Database {
	t.Helper()
	if k.Server == nil {
		return SQLite(t)
	}
	database, err := k.Server.NewDatabase()
	require.NoError(t, err)
	return database
}

// sharedServer is started by the first test that needs it, since MySQL takes many seconds to set up.
type sharedServer struct {
	engine  Engine
	dialect string
	// noSync is the option not to wait for the disk. A kill of the process still loses no commit.
	noSync string
	// inUse is held by one test at a time.
	inUse  sync.Mutex
	server *Server
}

var shared = []*sharedServer{
	{engine: Postgres, dialect: "postgres", noSync: "--fsync=off"},
	{engine: MariaDB, dialect: "mysql", noSync: "--innodb-flush-log-at-trx-commit=2"},
	{engine: MySQL, dialect: "mysql", noSync: "--innodb-flush-log-at-trx-commit=2"},
}

// Each runs test on each kind of database, side by side, and on the servers only if AllEnv is set. The package must use [Main].
// A test has its server alone, so it may kill the server if it starts it again.
func Each(t *testing.T, test func(*testing.T, Kind)) {
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, Kind{Name: "sqlite", Dialect: "sqlite"})
	})
	var running sync.WaitGroup
	defer running.Wait()
	for _, s := range shared {
		// Not t.Parallel: tests that wait for a server would use up the limit of parallel tests.
		running.Go(func() {
			t.Run(s.engine.name, func(t *testing.T) {
				skipUnlessAll(t)
				s.inUse.Lock()
				t.Cleanup(s.inUse.Unlock)
				if s.server == nil {
					var err error
					s.server, err = Start(s.engine, s.noSync)
					require.NoError(t, err)
				}
				test(t, Kind{Name: s.engine.name, Dialect: s.dialect, Server: s.server})
			})
		})
	}
}

// Main is [testbroker.Main] for a package that uses [Each].
func Main(m *testing.M, leaks ...goleak.Option) { testbroker.Main(withServers{m}, leaks...) }

type withServers struct{ *testing.M }

func (m withServers) Run() int {
	code := m.M.Run()
	for _, s := range shared {
		if s.server != nil {
			s.server.Remove()
		}
	}
	return code
}
