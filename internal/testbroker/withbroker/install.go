package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spillway/spillway/internal/testbroker"
)

const rabbitMQ = "rabbitmq"

type program struct {
	installed func() bool
	// packages are the Debian packages that have held the program, the latest first.
	packages []string
}

var knownPrograms = map[string]program{
	rabbitMQ:     {hasRabbitMQ, []string{"rabbitmq-server"}},
	"git":        {onPathOrIn("git", "/usr/bin"), []string{"git"}},
	"curl":       {onPathOrIn("curl", "/usr/bin"), []string{"curl"}},
	"postgresql": {onPathOrIn("initdb", "/usr/lib/postgresql/*/bin"), []string{"postgresql"}},
	"mariadb":    {onPathOrIn("mariadbd", "/usr/sbin"), []string{"mariadb-server"}},
	"chromium":   {onPathOrIn("chromium", "/usr/bin"), []string{"chromium"}},
	"firefox":    {func() bool { return onPathOrIn("firefox-esr", "/usr/bin")() || onPathOrIn("firefox", "/usr/bin")() }, []string{"firefox-esr"}},
	"promtool":   {onPathOrIn("promtool", "/usr/bin"), []string{"promtool", "prometheus"}},
}

// hasRabbitMQ leaves a wrong RABBITMQ_SERVER to be reported by whoever starts a node. No package would mend that.
func hasRabbitMQ() bool {
	_, err := testbroker.ServerScript()
	return !errors.Is(err, testbroker.ErrNotInstalled)
}

func onPathOrIn(name, folderPattern string) func() bool {
	return func() bool {
		_, err := exec.LookPath(name)
		matches, _ := filepath.Glob(filepath.Join(folderPattern, name))
		return err == nil || len(matches) > 0
	}
}

// install gets those of the named programs that are missing, all but MySQL from Debian's packages.
func install(names ...string) error {
	var missing []string
	for _, name := range names {
		if name == "mysql" {
			if err := installMySQL(); err != nil {
				return err
			}
		} else if p, ok := knownPrograms[name]; !ok {
			return fmt.Errorf("-install: unknown program %q", name)
		} else if !p.installed() {
			missing = append(missing, name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	list := strings.Join(missing, ", ")
	if !answers("apt-get", "--version") {
		return fmt.Errorf(`not installed: %s. Use your system's packages; on macOS, "brew install"`, list)
	}

	log.Printf("not installed: %s. Installing with apt-get", list)
	if err := aptGet("update"); err != nil {
		return err
	}
	arguments := []string{"install", "--yes", "--no-install-recommends"}
	for _, name := range missing {
		arguments = append(arguments, knownPrograms[name].availablePackage())
	}
	return aptGet(arguments...)
}

// installMySQL uses conda-forge, since Debian has only MariaDB.
func installMySQL() error {
	server := testbroker.MySQLServer()
	if _, err := os.Stat(server); err == nil || os.Getenv("MYSQLD") != "" {
		return nil
	}
	if !answers("micromamba", "--version") {
		return errors.New("not installed: MySQL. Install micromamba, which gets it from conda-forge, or set MYSQLD to the path of its mysqld")
	}
	log.Print("not installed: MySQL. Installing with micromamba")
	prefix := filepath.Dir(filepath.Dir(server))
	return passThrough(nil, "micromamba", "create", "--quiet", "--yes", "--prefix", prefix, "--channel", "conda-forge", "mysql-server=8.4")
}

func (p program) availablePackage() string {
	for _, name := range p.packages {
		if description, _ := exec.Command("apt-cache", "show", name).Output(); len(description) > 0 {
			return name
		}
	}
	return p.packages[0]
}

func aptGet(arguments ...string) error {
	command := append([]string{"env", "DEBIAN_FRONTEND=noninteractive", "apt-get"}, arguments...)
	if os.Geteuid() != 0 {
		command = append([]string{"sudo"}, command...)
	}
	if err := passThrough(nil, command...); err != nil {
		return fmt.Errorf("apt-get %s: %w", arguments[0], err)
	}
	return nil
}
