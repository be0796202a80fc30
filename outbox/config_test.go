package outbox_test

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/outbox"
)

// The tests that need a database are in test/outbox, which keeps the drivers out of this module.

func TestConfigIsRefusedWithItsCause(t *testing.T) {
	for cause, config := range map[string]outbox.Config{
		`outbox.SQLite, not "pgx"`: {Dialect: "pgx"},
		"the Table must be":        {Dialect: outbox.Postgres, Table: `out"box`},
	} {
		_, err := config.Schema()
		require.ErrorContains(t, err, cause)
		_, err = outbox.New(t.Context(), new(sql.DB), config)
		require.ErrorContains(t, err, cause)
	}
	_, err := outbox.New(t.Context(), nil, outbox.Config{Dialect: outbox.Postgres})
	require.ErrorContains(t, err, "the database is nil")
}

func TestPackageRegistersNoDriver(t *testing.T) {
	require.Empty(t, sql.Drivers())
}
