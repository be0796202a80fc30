package inbox_test

import (
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
)

// The tests that need a database are in test/inbox, which keeps the drivers out of this module.

func TestConfigIsRefusedWithItsCause(t *testing.T) {
	for name, c := range map[string]struct {
		config inbox.Config
		cause  string
	}{
		"no dialect":           {inbox.Config{}, "the Dialect must be"},
		"a driver's name":      {inbox.Config{Dialect: "pgx"}, `not "pgx"`},
		"a quote in the table": {inbox.Config{Dialect: inbox.Postgres, Table: `in"box`}, "the Table must be"},
		"a final line break":   {inbox.Config{Dialect: inbox.Postgres, Table: "inbox\n"}, "the Table must be"},
		"upper case":           {inbox.Config{Dialect: inbox.MySQL, Table: "Inbox"}, "lower-case"},
		"three parts":          {inbox.Config{Dialect: inbox.MySQL, Table: "a.b.c"}, "schema.name"},
		"a long table":         {inbox.Config{Dialect: inbox.SQLite, Table: strings.Repeat("x", 56)}, "up to 55"},
		"days as a number":     {inbox.Config{Dialect: inbox.SQLite, Retention: 30}, "at least 1s, not 30ns"},
		"a negative retention": {inbox.Config{Dialect: inbox.SQLite, Retention: -time.Hour}, "at least 1s"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := c.config.Schema()
			require.ErrorContains(t, err, c.cause)
			_, err = inbox.New(t.Context(), new(sql.DB), c.config)
			require.ErrorContains(t, err, c.cause)
		})
	}
}

func TestNewRefusesANilDatabase(t *testing.T) {
	_, err := inbox.New(t.Context(), nil, inbox.Config{Dialect: inbox.Postgres})
	require.ErrorContains(t, err, "the database is nil")
}

func TestTxOutsideTheMiddlewareSaysWhatIsMissing(t *testing.T) {
	defer func() { require.ErrorContains(t, recover().(error), "Inbox.Middleware") }()
	inbox.Tx(t.Context())
}

func TestPackageRegistersNoDriver(t *testing.T) {
	require.Empty(t, sql.Drivers())
}
