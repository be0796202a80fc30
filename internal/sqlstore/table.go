// Package sqlstore holds what the inbox and the outbox share: dialects, tables' names and creation, and stored messages.
package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"strings"
)

// The dialects.
const (
	Postgres = "postgres"
	MySQL    = "mysql"
	SQLite   = "sqlite"
)

// Table names a table in a kind of database.
type Table struct {
	Dialect string
	// Name is a name, or schema.name.
	Name string
}

// namePattern leaves room for a suffix of 8 bytes within PostgreSQL's 63.
var namePattern = regexp.MustCompile(`^([a-z0-9_]{1,63}\.)?[a-z0-9_]{1,55}$`)

// Validate words its errors for the Config of the named package.
func (t Table) Validate(pkg string) error {
	switch {
	case t.Dialect != Postgres && t.Dialect != MySQL && t.Dialect != SQLite:
		return fmt.Errorf("%s: the Dialect must be %[1]s.Postgres, %[1]s.MySQL or %[1]s.SQLite, not %q", pkg, t.Dialect)
	case !namePattern.MatchString(t.Name):
		return fmt.Errorf("%s: the Table must be a name or schema.name, of up to 55 lower-case letters, digits and underscores, not %q", pkg, t.Name)
	}
	return nil
}

var tableMarker = regexp.MustCompile(`\{table(_[a-z]+)?\}`)

// Fill completes a statement, with Names and Number.
func (t Table) Fill(statement string) string { return t.Number(t.Names(statement)) }

// Names replaces {schema} with the quoted schema and its dot, or nothing; {table} with
// the quoted name; and {table_suffix} with the same and that suffix.
func (t Table) Names(statement string) string {
	quote := `"`
	if t.Dialect == MySQL {
		quote = "`"
	}
	schema, name := "", t.Name
	if before, after, qualified := strings.Cut(name, "."); qualified {
		schema, name = quote+before+quote+".", after
	}
	statement = strings.ReplaceAll(statement, "{schema}", schema)
	return tableMarker.ReplaceAllString(statement, quote+name+"${1}"+quote)
}

// Number gives the ? parameters of a statement the form that the dialect wants.
func (t Table) Number(statement string) string {
	if t.Dialect != Postgres {
		return statement
	}
	var numbered strings.Builder
	for i, part := range strings.Split(statement, "?") {
		if i > 0 {
			fmt.Fprintf(&numbered, "$%d", i)
		}
		numbered.WriteString(part)
	}
	return numbered.String()
}

// Script joins statements, for a migration.
func Script(statements []string) string { return strings.Join(statements, ";\n") + ";\n" }

// Prepare returns nil once check does. It runs the schema, unless skipCreate is set, only if check fails at first:
// DDL takes locks, and needs more privileges.
func (t Table) Prepare(ctx context.Context, db *sql.DB, schema []string, skipCreate bool, check func(context.Context) error) error {
	err := check(ctx)
	if err != nil && !skipCreate {
		// This can fail only because another process was first, so the check has the last word.
		createErr := WriterOf(db, t.Dialect).Do(ctx, func() error { return runAll(ctx, db, schema) })
		if err = check(ctx); err != nil && createErr != nil {
			err = fmt.Errorf("cannot create it: %w", createErr)
		}
	}
	if err != nil {
		return fmt.Errorf("table %s, in dialect %s: %w", t.Name, t.Dialect, err)
	}
	return nil
}
