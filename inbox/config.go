package inbox

import (
	"cmp"
	"database/sql"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
)

const (
	defaultTable     = "spillway_inbox"
	defaultRetention = 7 * 24 * time.Hour
)

// Config configures an Inbox. Only the Dialect is required.
type Config struct {
	// Dialect is the kind of database.
	Dialect Dialect

	// Table is the table's name, or schema.name, in lower-case letters, digits and underscores. Default spillway_inbox.
	// Services can share a table only if their handlers' names differ.
	Table string

	// SkipCreate keeps New from creating the table. Set it if your own migrations run the output of [Config.Schema].
	SkipCreate bool

	// Retention is how long a handled message is remembered. A duplicate that comes later is handled again.
	// At least a second. Default 7 days.
	Retention time.Duration

	// Isolation is the level of each transaction. The default is the database's.
	Isolation sql.IsolationLevel

	// FallbackID, if set, returns the ID of a message that has neither a UUID nor an AMQP message-id,
	// or "" if it finds none. It must give every delivery of a message the same ID.
	FallbackID func(msg *message.Message) string

	// Logger, if set, is told of each duplicate at level Debug, and of a clean-up that failed at level Error.
	Logger watermill.LoggerAdapter
}

// Schema returns the SQL that creates the table, for your own migrations. It needs no database.
func (c Config) Schema() (string, error) {
	if err := c.validate(); err != nil {
		return "", err
	}
	return strings.Join(c.statements().create, ";\n") + ";\n", nil
}

func (c Config) tableName() string        { return cmp.Or(c.Table, defaultTable) }
func (c Config) retention() time.Duration { return cmp.Or(c.Retention, defaultRetention) }

// tablePattern leaves room for the index's suffix within PostgreSQL's 63 bytes.
var tablePattern = regexp.MustCompile(`^([a-z0-9_]{1,63}\.)?[a-z0-9_]{1,55}$`)

func (c Config) validate() error {
	switch _, known := dialects[c.Dialect]; {
	case !known:
		return fmt.Errorf("inbox: the Dialect must be inbox.Postgres, inbox.MySQL or inbox.SQLite, not %q", c.Dialect)
	case !tablePattern.MatchString(c.tableName()):
		return fmt.Errorf("inbox: the Table must be a name or schema.name, of up to 55 lower-case letters, digits and underscores, not %q", c.Table)
	case c.retention() < time.Second:
		return fmt.Errorf("inbox: the Retention must be at least 1s, not %s", c.Retention)
	}
	return nil
}
