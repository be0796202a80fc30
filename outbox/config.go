package outbox

import (
	"cmp"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/internal/sqlstore"
)

// Dialect is a kind of database.
type Dialect string

const (
	// Postgres is PostgreSQL.
	Postgres Dialect = sqlstore.Postgres
	// MySQL is MySQL from 8.0 or MariaDB from 10.6, with InnoDB.
	MySQL Dialect = sqlstore.MySQL
	// SQLite is SQLite 3.24 or later.
	SQLite Dialect = sqlstore.SQLite
)

// Config configures an Outbox. Only the Dialect is required.
type Config struct {
	// Dialect is the kind of database.
	Dialect Dialect

	// Table is the table's name, or schema.name, in lower-case letters, digits and underscores. Default spillway_outbox.
	// A second table, whose name ends in _relay, holds the lease of the relay that is at work.
	Table string

	// SkipCreate keeps New from creating the tables. Set it if your own migrations run the output of [Config.Schema].
	SkipCreate bool

	// OrderBy names the metadata that holds a message's key. A message is sent only when the broker
	// has taken the earlier ones of its key, whatever their topics. A message with no key waits for no other.
	OrderBy string

	// Logger is told when the relay is in trouble, and when that is over. The default is the logger
	// of the preset whose publisher is given to [Outbox.Relay].
	Logger watermill.LoggerAdapter
}

// Schema returns the SQL that creates the tables, for your own migrations. It needs no database.
func (c Config) Schema() (string, error) {
	if err := c.table().Validate("outbox"); err != nil {
		return "", err
	}
	return sqlstore.Script(schemaOf(c.table())), nil
}

func (c Config) table() sqlstore.Table {
	return sqlstore.Table{Dialect: string(c.Dialect), Name: cmp.Or(c.Table, "spillway_outbox")}
}
