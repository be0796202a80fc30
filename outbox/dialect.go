package outbox

import "github.com/spillway/spillway/internal/sqlstore"

// phrases are the parts of the outbox's statements that differ between databases, as pairs of marker and SQL.
//
//	{now}       the time of the statement
//	{later}     that time plus a parameter in milliseconds, or NULL for NULL
//	{age}       the seconds since due_at
//	{by_…}      the index to use. A table that fills and empties misleads every planner, and a scan on MySQL waits for open transactions.
//	{held_keys} starts a query that reads each held_key once, as k, from held_keys
//	{unlocked}  leaves out rows that a transaction has locked
var phrases = map[string][]string{
	sqlstore.Postgres: {
		"{now}", "statement_timestamp()",
		"{later}", "statement_timestamp() + ?::bigint * interval '1 millisecond'",
		"{age}", "extract(epoch FROM statement_timestamp() - due_at)::float8",
		"{by_id}", "", "{by_state}", "", "{by_wake}", "", "{by_held}", "", // See planByIndex.
		"{held_keys}", skipAlongHeldKeys,
		"{unlocked}", "FOR UPDATE SKIP LOCKED",
		"{delete}", "DELETE FROM {schema}{table}",
		"{unless_there}", "ON CONFLICT DO NOTHING",
	},
	sqlstore.MySQL: {
		"{now}", "utc_timestamp(6)",
		"{later}", "utc_timestamp(6) + INTERVAL ? * 1000 MICROSECOND",
		"{age}", "timestampdiff(MICROSECOND, due_at, utc_timestamp(6)) / 1e6",
		"{by_id}", "FORCE INDEX (PRIMARY)", "{by_state}", "FORCE INDEX ({table_state})",
		"{by_wake}", "FORCE INDEX ({table_wake})", "{by_held}", "FORCE INDEX ({table_held})",
		"{held_keys}", "WITH held_keys (k) AS (SELECT DISTINCT held_key FROM {schema}{table} FORCE INDEX ({table_held}) WHERE held_key IS NOT NULL)",
		"{unlocked}", "FOR UPDATE SKIP LOCKED",
		"{delete}", "DELETE {schema}{table} FROM {schema}{table} FORCE INDEX (PRIMARY)",
		"{unless_there}", "ON DUPLICATE KEY UPDATE id = id",
	},
	sqlstore.SQLite: {
		"{now}", "strftime('%Y-%m-%d %H:%M:%f', 'now')",
		"{later}", "strftime('%Y-%m-%d %H:%M:%f', 'now', (? / 1000.0) || ' seconds')",
		"{age}", "(julianday('now') - julianday(due_at)) * 86400",
		"{by_id}", "NOT INDEXED", "{by_state}", "INDEXED BY {table_state}",
		"{by_wake}", "INDEXED BY {table_wake}", "{by_held}", "INDEXED BY {table_held}",
		"{held_keys}", skipAlongHeldKeys,
		"{unlocked}", "",
		"{delete}", "DELETE FROM {schema}{table} NOT INDEXED",
		"{unless_there}", "ON CONFLICT DO NOTHING",
	},
}

// skipAlongHeldKeys goes from each key to the next in the index, as MySQL does by itself for a DISTINCT.
const skipAlongHeldKeys = `WITH RECURSIVE held_keys (k) AS (
	SELECT (SELECT held_key FROM {schema}{table} WHERE held_key IS NOT NULL ORDER BY held_key LIMIT 1)
	UNION ALL
	SELECT (SELECT held_key FROM {schema}{table} WHERE held_key > k ORDER BY held_key LIMIT 1) FROM held_keys WHERE k IS NOT NULL)`

// planByIndex starts each of the relay's transactions on PostgreSQL, which has no hints.
// Its timeout frees the locks of a relay whose host dies in such a transaction.
const planByIndex = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('enable_sort', 'off', true), set_config('jit', 'off', true), set_config('idle_in_transaction_session_timeout', '10s', true)`
