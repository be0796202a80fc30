package testdb

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/spillway/spillway/internal/testbroker"
)

// ErrNotInstalled means that this machine lacks a server's programs.
var ErrNotInstalled = errors.New("the database server is not installed")

// Engine is a kind of server: Postgres, MariaDB or MySQL.
type Engine struct {
	name, driver string
	// dsnFormat takes the port and a database's name.
	dsnFormat      string
	systemDatabase string
	pidFile        string
	// asCaller is set for a server that is installed in the caller's home, which another user may not enter.
	asCaller bool
	commands func(dir string, port int) (commands, error)
}

func (e Engine) String() string { return e.name }

type commands struct {
	install, serve []string
	// stop, if set, frees what SIGKILL would leave behind.
	stop []string
}

// Postgres is PostgreSQL, through pgx.
var Postgres = Engine{
	name:           "postgres",
	driver:         "pgx",
	dsnFormat:      "postgres://postgres@127.0.0.1:%d/%s?sslmode=disable",
	systemDatabase: "postgres",
	pidFile:        "data/postmaster.pid",
	commands: func(dir string, port int) (commands, error) {
		initdb, err := findProgram("initdb", "/usr/lib/postgresql/*/bin", "postgresql")
		bin, data := filepath.Dir(initdb), filepath.Join(dir, "data")
		return commands{
			install: []string{initdb, "-D", data, "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"},
			serve: []string{
				filepath.Join(bin, "postgres"), "-D", data, "-h", "127.0.0.1", "-p", strconv.Itoa(port),
				"--unix_socket_directories=", "--dynamic_shared_memory_type=mmap", "--max_connections=200",
			},
			stop: []string{filepath.Join(bin, "pg_ctl"), "stop", "-D", data, "--mode=immediate"},
		}, err
	},
}

// MariaDB is MariaDB, through go-sql-driver/mysql.
var MariaDB = Engine{
	name:           "mariadb",
	driver:         "mysql",
	dsnFormat:      "root@tcp(127.0.0.1:%d)/%s",
	systemDatabase: "mysql",
	pidFile:        "server.pid",
	commands: func(dir string, port int) (commands, error) {
		installer, installerErr := findProgram("mariadb-install-db", "/usr/bin", "mariadb-server")
		server, serverErr := findProgram("mariadbd", "/usr/sbin", "mariadb-server")
		data := "--datadir=" + filepath.Join(dir, "data")
		return commands{
			install: []string{installer, "--no-defaults", data, "--auth-root-authentication-method=normal", "--skip-test-db"},
			serve: []string{
				server, "--no-defaults", data, "--bind-address=127.0.0.1", "--port=" + strconv.Itoa(port), "--skip-name-resolve",
				"--socket=" + filepath.Join(dir, "server.sock"), "--pid-file=" + filepath.Join(dir, "server.pid"),
			},
		}, errors.Join(installerErr, serverErr)
	},
}

// MySQL is MySQL, from where "make test-all" installs it. MYSQLD names another.
var MySQL = Engine{
	name:           "mysql",
	driver:         "mysql",
	dsnFormat:      MariaDB.dsnFormat,
	systemDatabase: "mysql",
	pidFile:        "server.pid",
	asCaller:       true,
	commands: func(dir string, port int) (commands, error) {
		server := testbroker.MySQLServer()
		if _, err := os.Stat(server); err != nil {
			return commands{}, fmt.Errorf("%w: %w", ErrNotInstalled, err)
		}
		both := []string{server, "--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--user=" + strconv.Itoa(os.Geteuid())}
		return commands{
			install: slices.Concat(both, []string{"--initialize-insecure"}),
			serve: slices.Concat(both, []string{
				"--bind-address=127.0.0.1", "--port=" + strconv.Itoa(port), "--mysqlx=off", "--skip-log-bin", "--performance-schema=off", "--max-allowed-packet=16M",
				"--socket=" + filepath.Join(dir, "server.sock"), "--pid-file=" + filepath.Join(dir, "server.pid"),
			}),
		}, nil
	},
}

// findProgram looks first where Debian puts a program, which is not on every user's PATH.
func findProgram(name, debianDir, debianPackage string) (string, error) {
	if found, _ := filepath.Glob(filepath.Join(debianDir, name)); len(found) > 0 {
		return found[len(found)-1], nil
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%w: %s is missing, which Debian has in %s", ErrNotInstalled, name, debianPackage)
	}
	return path, nil
}
