package inbox

import (
	"strconv"
	"strings"
	"time"
)

// Dialect is a kind of database.
type Dialect string

const (
	// Postgres is PostgreSQL.
	Postgres Dialect = "postgres"
	// MySQL is MySQL or MariaDB, with InnoDB.
	MySQL Dialect = "mysql"
	// SQLite is SQLite 3.24 or later. It allows one writer, so an Inbox runs one handler at a time.
	SQLite Dialect = "sqlite"
)

// statements is all the SQL of one dialect. The table is a stored format: rows of every release must stay readable.
//
// Times come from the database's clock, so that a process with a wrong one cannot delete rows early.
// Each row has its own expiry, so that inboxes with different retentions can share a table.
type statements struct {
	quote  string
	create []string
	// insert takes the key, the handler and the message's ID. It waits for an open transaction
	// that has inserted the same key, and affects no row if the key is there.
	insert        string
	updateOutputs string
	selectOutputs string
	deleteExpired string
}

var dialects = map[Dialect]statements{
	Postgres: {
		quote: `"`,
		create: []string{`CREATE TABLE IF NOT EXISTS {schema}{table} (
    message_key bytea PRIMARY KEY,
    handler     text NOT NULL,
    message_id  text NOT NULL,
    handled_at  timestamptz NOT NULL,
    expires_at  timestamptz NOT NULL,
    outputs     bytea
)`,
			`CREATE INDEX IF NOT EXISTS {index} ON {schema}{table} (expires_at)`,
		},
		insert: `INSERT INTO {schema}{table} (message_key, handler, message_id, handled_at, expires_at)
			VALUES ($1, $2, $3, now(), now() + interval '{retention} seconds') ON CONFLICT (message_key) DO NOTHING`,
		updateOutputs: `UPDATE {schema}{table} SET outputs = $1 WHERE message_key = $2`,
		selectOutputs: `SELECT outputs FROM {schema}{table} WHERE message_key = $1`,
		deleteExpired: `DELETE FROM {schema}{table} WHERE message_key = ANY (ARRAY (
			SELECT message_key FROM {schema}{table} WHERE expires_at < now() ORDER BY expires_at LIMIT {batch} FOR UPDATE SKIP LOCKED))`,
	},
	MySQL: {
		quote: "`",
		create: []string{`CREATE TABLE IF NOT EXISTS {schema}{table} (
    message_key binary(32) PRIMARY KEY,
    handler     varchar(255) NOT NULL,
    message_id  varchar(255) NOT NULL,
    handled_at  datetime(6) NOT NULL,
    expires_at  datetime(6) NOT NULL,
    outputs     longblob,
    INDEX {index} (expires_at)
) ENGINE = InnoDB`,
		},
		// Not ON DUPLICATE KEY UPDATE: with the clientFoundRows option, that counts a duplicate as an affected row.
		insert: `INSERT IGNORE INTO {schema}{table} (message_key, handler, message_id, handled_at, expires_at)
			VALUES (?, ?, ?, utc_timestamp(6), utc_timestamp(6) + INTERVAL {retention} SECOND)`,
		updateOutputs: `UPDATE {schema}{table} SET outputs = ? WHERE message_key = ?`,
		selectOutputs: `SELECT outputs FROM {schema}{table} WHERE message_key = ?`,
		deleteExpired: `DELETE FROM {schema}{table} WHERE expires_at < utc_timestamp(6) ORDER BY expires_at LIMIT {batch}`,
	},
	SQLite: {
		quote: `"`,
		create: []string{`CREATE TABLE IF NOT EXISTS {schema}{table} (
    message_key blob PRIMARY KEY NOT NULL,
    handler     text NOT NULL,
    message_id  text NOT NULL,
    handled_at  text NOT NULL,
    expires_at  text NOT NULL,
    outputs     blob
)`,
			`CREATE INDEX IF NOT EXISTS {schema}{index} ON {table} (expires_at)`,
		},
		insert: `INSERT INTO {schema}{table} (message_key, handler, message_id, handled_at, expires_at)
			VALUES (?, ?, ?, datetime('now'), datetime('now', '+{retention} seconds')) ON CONFLICT (message_key) DO NOTHING`,
		updateOutputs: `UPDATE {schema}{table} SET outputs = ? WHERE message_key = ?`,
		selectOutputs: `SELECT outputs FROM {schema}{table} WHERE message_key = ?`,
		deleteExpired: `DELETE FROM {schema}{table} WHERE message_key IN (
			SELECT message_key FROM {schema}{table} WHERE expires_at < datetime('now') ORDER BY expires_at LIMIT {batch})`,
	},
}

// statements returns the dialect's SQL with the values of c filled in. c must be valid.
func (c Config) statements() statements {
	template := dialects[c.Dialect]
	quoted := func(name string) string { return template.quote + name + template.quote }
	schema, table := "", c.tableName()
	if before, after, qualified := strings.Cut(table, "."); qualified {
		schema, table = quoted(before)+".", after
	}
	fill := strings.NewReplacer(
		"{schema}", schema,
		"{table}", quoted(table),
		"{index}", quoted(table+"_expires"),
		"{retention}", strconv.FormatInt(int64(c.retention()/time.Second), 10),
		"{batch}", strconv.Itoa(cleanupBatch),
	).Replace

	filled := statements{
		insert:        fill(template.insert),
		updateOutputs: fill(template.updateOutputs),
		selectOutputs: fill(template.selectOutputs),
		deleteExpired: fill(template.deleteExpired),
	}
	for _, statement := range template.create {
		filled.create = append(filled.create, fill(statement))
	}
	return filled
}
