package testbroker

import (
	"cmp"
	"os"
	"path/filepath"
)

// MySQLServer returns the path of MySQL's mysqld: that in MYSQLD, or else where withbroker installs it.
// PATH does not tell, since MariaDB has a program of that name too.
func MySQLServer() string {
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	return cmp.Or(os.Getenv("MYSQLD"), filepath.Join(cache, "spillway", "mysql-8.4", "bin", "mysqld"))
}
