package testdb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/testbroker"
)

const (
	bootTimeout  = 2 * time.Minute
	pollInterval = 50 * time.Millisecond

	// nobody is the user and the group that a server runs as under root, which PostgreSQL refuses to be.
	nobody = 65534
)

// Server is a private database server on loopback. It dies with the process that started it.
// With the default settings, a commit waits for the disk.
type Server struct {
	// Port is its TCP port on 127.0.0.1.
	Port int

	engine   Engine
	dir      string
	commands commands
	process  *testbroker.Process
}

// Start creates a server's data in a temporary directory, and boots it with these further options.
func Start(engine Engine, options ...string) (*Server, error) {
	dir, err := os.MkdirTemp("", "spillway-"+engine.name+"-")
	if err != nil {
		return nil, err
	}
	s := &Server{Port: testbroker.FreePort(), engine: engine, dir: dir}
	if err = s.install(); err == nil {
		s.commands.serve = append(s.commands.serve, options...)
		err = s.Start()
	}
	if err != nil {
		s.Remove()
		return nil, err
	}
	return s, nil
}

func (s *Server) install() (err error) {
	if s.commands, err = s.engine.commands(s.dir, s.Port); err != nil {
		return err
	}
	if os.Geteuid() == 0 && !s.engine.asCaller {
		if err := os.Chown(s.dir, nobody, nobody); err != nil {
			return err
		}
	}
	return s.run(s.commands.install)
}

// Start boots the server with the data that it had, and returns when it accepts connections.
func (s *Server) Start() error {
	// A killed server leaves these behind, and would not start again while anything has the process ID in them.
	socketLocks, _ := filepath.Glob(filepath.Join(s.dir, "*.lock")) // The pattern is valid.
	for _, file := range append(socketLocks, filepath.Join(s.dir, s.engine.pidFile)) {
		if err := os.RemoveAll(file); err != nil {
			return err
		}
	}
	log := filepath.Join(s.dir, "server.log")
	var err error
	if s.process, err = testbroker.StartProcess(s.env(), log, s.unprivileged(s.commands.serve)...); err != nil {
		return err
	}
	for deadline := time.After(bootTimeout); ; {
		if err = s.exec("SELECT 1"); err == nil {
			return nil
		}
		select {
		case <-time.After(pollInterval):
			continue
		case <-s.process.Exited():
		case <-deadline:
		}
		output, _ := os.ReadFile(log)
		return fmt.Errorf("%s did not start: %w\n%s", s.engine, err, output)
	}
}

// NewDatabase creates an empty database on the server.
func (s *Server) NewDatabase() (Database, error) {
	name := "test_" + strings.ToLower(rand.Text()[:10])
	return s.database(name), s.exec("CREATE DATABASE " + name)
}

// Kill ends the server with SIGKILL, and keeps its data.
func (s *Server) Kill() { s.process.Kill() }

// Remove ends the server and deletes its data.
func (s *Server) Remove() {
	if s.commands.stop != nil {
		_ = s.run(s.commands.stop) // It may have been killed already.
	}
	s.Kill()
	_ = os.RemoveAll(s.dir)
}

func (s *Server) database(name string) Database {
	return Database{Driver: s.engine.driver, DSN: fmt.Sprintf(s.engine.dsnFormat, s.Port, name)}
}

func (s *Server) exec(statement string) error {
	system := s.database(s.engine.systemDatabase)
	db, err := sql.Open(system.Driver, system.DSN)
	if err != nil {
		return err
	}
	defer db.Close()
	ctx, cancel := context.WithTimeout(context.Background(), bootTimeout)
	defer cancel()
	_, err = db.ExecContext(ctx, statement)
	return err
}

func (s *Server) run(args []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), bootTimeout)
	defer cancel()
	line := s.unprivileged(args)
	command := exec.CommandContext(ctx, line[0], line[1:]...)
	command.Env, command.Dir = s.env(), s.dir
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", args[0], err, output)
	}
	return nil
}

// env leaves out the caller's variables, such as PGDATA, which belong to some other server.
func (s *Server) env() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir, "TMPDIR=" + s.dir}
}

func (s *Server) unprivileged(command []string) []string {
	if os.Geteuid() != 0 || s.engine.asCaller {
		return command
	}
	return append([]string{"setpriv", fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups"}, command...)
}
