package inbox

import (
	"cmp"
	"database/sql"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/sqlstore"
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

	// ID, if set, returns what makes two messages the same, such as an order's number. It comes before the UUID,
	// which is used if it returns "". It must give every delivery of a message the same ID.
	ID func(msg *message.Message) string

	// FallbackID, if set, returns the ID of a message that has neither a UUID nor an AMQP message-id,
	// or "" if it finds none. It must give every delivery of a message the same ID.
	FallbackID func(msg *message.Message) string

	// Logger is told of each duplicate at level Debug, and at level Error of a long wait for a lock and of a clean-up that failed.
	// If it is nil, what concerns a message goes to the logger of the middleware that retries it.
	Logger watermill.LoggerAdapter
}

// Schema returns the SQL that creates the table, for your own migrations. It needs no database.
func (c Config) Schema() (string, error) {
	if err := c.validate(); err != nil {
		return "", err
	}
	return sqlstore.Script(c.statements().create), nil
}

func (c Config) table() sqlstore.Table {
	return sqlstore.Table{Dialect: string(c.Dialect), Name: cmp.Or(c.Table, defaultTable)}
}

func (c Config) retention() time.Duration { return cmp.Or(c.Retention, defaultRetention) }

func (c Config) validate() error {
	if err := c.table().Validate("inbox"); err != nil {
		return err
	}
	if c.retention() < time.Second {
		return fmt.Errorf("inbox: the Retention must be at least 1s, not %s", c.Retention)
	}
	return nil
}
