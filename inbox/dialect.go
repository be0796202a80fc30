package inbox

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/sqlstore"
)

// Dialect is a kind of database.
type Dialect string

const (
	// Postgres is PostgreSQL.
	Postgres Dialect = sqlstore.Postgres
	// MySQL is MySQL or MariaDB, with InnoDB.
	MySQL Dialect = sqlstore.MySQL
	// SQLite is SQLite 3.24 or later. It allows one writer, so an Inbox runs one handler at a time.
	SQLite Dialect = sqlstore.SQLite
)

// statements is all the SQL of one dialect. The table is a stored format: rows of every release must stay readable.
//
// Times come from the database's clock, so that a process with a wrong one cannot delete rows early.
// Each row has its own expiry, so that inboxes with different retentions can share a table.
type statements struct {
	create []string
	// insert has an insertedRow for each message as its {list}: the key, the handler and the message's ID.
	// It waits for an open transaction that has inserted the same key, and leaves out a key that is there.
	insert, insertedRow string
	storeOutputs        string
	// lookUp takes a {list} of keys.
	lookUp string
	// setExpiry takes seconds from now.
	setExpiry     string
	deleteExpired string

	// MySQL has no settings for one transaction. limitSession comes before the insert, endLockLimit after it, and restoreSession last.
	limitSession, endLockLimit, restoreSession string
	// tryLock fails at once if a transaction holds the row. PostgreSQL cannot ask that of a row that is not committed.
	tryLock string
	// findExpired, where it is set, gives deleteExpired its {list}.
	findExpired string
}

var dialects = map[Dialect]statements{
	Postgres: {
		create: []string{`CREATE TABLE IF NOT EXISTS {schema}{table} (
    message_key bytea PRIMARY KEY,
    handler     text NOT NULL,
    message_id  text NOT NULL,
    handled_at  timestamptz NOT NULL,
    expires_at  timestamptz NOT NULL,
    outputs     bytea
)`,
			`CREATE INDEX IF NOT EXISTS {table_expires} ON {schema}{table} (expires_at)`,
		},
		// One statement also sets the limits for the transaction, and gives the handler its own lock_timeout back.
		// The keepalives find a dead host within 30 s. An idle limit of the operator's stays.
		insert: `WITH limits AS (SELECT current_setting('lock_timeout') AS handlers, set_config('lock_timeout', ?, true) AS a,
				set_config('idle_in_transaction_session_timeout',
					coalesce(nullif(current_setting('idle_in_transaction_session_timeout'), '0'), ?), true) AS b,
				set_config('tcp_keepalives_idle', '15', true) AS c, set_config('tcp_keepalives_interval', '5', true) AS d,
				set_config('tcp_keepalives_count', '3', true) AS e),
			inserted AS (INSERT INTO {schema}{table} (message_key, handler, message_id, handled_at, expires_at)
				SELECT messages.*, now(), now() + interval '{retention} seconds' FROM limits, (VALUES {list}) AS messages
				ON CONFLICT (message_key) DO NOTHING RETURNING 1)
			SELECT count(*), set_config('lock_timeout', (SELECT handlers FROM limits), true) FROM inserted`,
		insertedRow: `(?::bytea, ?::text, ?::text)`,
		// An UPDATE would read the table, and so make serializable transactions fail each other.
		storeOutputs: `INSERT INTO {schema}{table} (outputs, message_key, handler, message_id, handled_at, expires_at)
			VALUES (?, ?, '', '', now(), now() + interval '{retention} seconds') ON CONFLICT (message_key) DO UPDATE SET outputs = excluded.outputs`,
		setExpiry: `UPDATE {schema}{table} SET expires_at = now() + ?::bigint * interval '1 second' WHERE message_key = ?`,
		deleteExpired: `DELETE FROM {schema}{table} WHERE message_key = ANY (ARRAY (
			SELECT message_key FROM {schema}{table} WHERE expires_at < now() ORDER BY expires_at LIMIT {batch} FOR UPDATE SKIP LOCKED))`,
	},
	MySQL: {
		create: []string{`CREATE TABLE IF NOT EXISTS {schema}{table} (
    message_key binary(32) PRIMARY KEY,
    handler     varchar(255) NOT NULL,
    message_id  varchar(255) NOT NULL,
    handled_at  datetime(6) NOT NULL,
    expires_at  datetime(6) NOT NULL,
    outputs     longblob,
    INDEX {table_expires} (expires_at)
) ENGINE = InnoDB`,
		},
		// Not ON DUPLICATE KEY UPDATE: with the clientFoundRows option, that counts a duplicate as an affected row.
		insert:       `INSERT IGNORE INTO {schema}{table} (message_key, handler, message_id, handled_at, expires_at) VALUES {list}`,
		insertedRow:  `(?, ?, ?, utc_timestamp(6), utc_timestamp(6) + INTERVAL {retention} SECOND)`,
		storeOutputs: `UPDATE {schema}{table} SET outputs = ? WHERE message_key = ?`,
		setExpiry:    `UPDATE {schema}{table} SET expires_at = utc_timestamp(6) + INTERVAL ? SECOND WHERE message_key = ?`,
		// A DELETE that scans would wait for a running handler's row, and meanwhile lock the gaps that other messages insert into.
		findExpired: `SELECT message_key FROM {schema}{table} WHERE expires_at < utc_timestamp(6) ORDER BY expires_at LIMIT {batch}`,
		deleteExpired: `DELETE {schema}{table} FROM {schema}{table} FORCE INDEX (PRIMARY)
			WHERE message_key IN ({list}) AND expires_at < utc_timestamp(6)`,

		// A deadlock ends the transaction, and with autocommit the statements of a handler that goes on would each be committed.
		limitSession: `SET @spillway_lock_wait = @@innodb_lock_wait_timeout, @spillway_idle = @@wait_timeout,
			@spillway_autocommit = @@autocommit, autocommit = 0,
			innodb_lock_wait_timeout = 1, wait_timeout = CAST(least(@@wait_timeout, {idle}) AS UNSIGNED)`,
		endLockLimit:   `SET innodb_lock_wait_timeout = @spillway_lock_wait`,
		restoreSession: `SET innodb_lock_wait_timeout = @spillway_lock_wait, wait_timeout = @spillway_idle, autocommit = @spillway_autocommit`,
		tryLock:        `SELECT 1 FROM {schema}{table} WHERE message_key = ? FOR UPDATE NOWAIT`,
	},
	SQLite: {
		create: []string{`CREATE TABLE IF NOT EXISTS {schema}{table} (
    message_key blob PRIMARY KEY NOT NULL,
    handler     text NOT NULL,
    message_id  text NOT NULL,
    handled_at  text NOT NULL,
    expires_at  text NOT NULL,
    outputs     blob
)`,
			`CREATE INDEX IF NOT EXISTS {schema}{table_expires} ON {table} (expires_at)`,
		},
		insert: `INSERT INTO {schema}{table} (message_key, handler, message_id, handled_at, expires_at)
			VALUES {list} ON CONFLICT (message_key) DO NOTHING`,
		insertedRow:  `(?, ?, ?, datetime('now'), datetime('now', '+{retention} seconds'))`,
		storeOutputs: `UPDATE {schema}{table} SET outputs = ? WHERE message_key = ?`,
		setExpiry:    `UPDATE {schema}{table} SET expires_at = datetime('now', ? || ' seconds') WHERE message_key = ?`,
		deleteExpired: `DELETE FROM {schema}{table} WHERE message_key IN (
			SELECT message_key FROM {schema}{table} WHERE expires_at < datetime('now') ORDER BY expires_at LIMIT {batch})`,
	},
}

// statements returns the dialect's SQL with the values of c filled in. c must be valid.
// A statement with a {list} gets its parameters' numbers from table.withList.
func (c Config) statements() statements {
	s, table := dialects[c.Dialect], c.table()
	s.lookUp = `SELECT message_key, outputs FROM {schema}{table} WHERE message_key IN ({list})`
	s.create = slices.Clone(s.create)
	for i, statement := range s.create {
		s.create[i] = table.Fill(statement)
	}
	values := strings.NewReplacer("{retention}", strconv.FormatInt(int64(c.retention()/time.Second), 10), "{batch}", strconv.Itoa(cleanupBatch))
	for _, statement := range []*string{&s.insert, &s.insertedRow, &s.lookUp} {
		*statement = table.Names(values.Replace(*statement))
	}
	for _, statement := range []*string{&s.storeOutputs, &s.setExpiry, &s.findExpired, &s.deleteExpired, &s.tryLock} {
		*statement = table.Fill(values.Replace(*statement))
	}
	return s
}
