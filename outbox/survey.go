package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/spillway/spillway/internal/text"
)

// maxLag is how long a message may wait for the relay before that is ill health.
const maxLag = time.Minute

// survey is what one query tells of the table. It reads a few index entries, however many rows there are.
type survey struct {
	// newestReady is an ID, or 0. lag is the age of the first ready message, and heldLag that of the first held one.
	newestReady  int64
	lag, heldLag time.Duration
	// anyDue is for scheduled messages, and anyToRetry for stuck ones.
	anyDue, anyToRetry, anyHeld bool
	// firstStuck is an ID, or 0.
	firstStuck int64
	stuckError []byte
	// leasedTo is the relay that is at work, or "".
	leasedTo string
}

// survey takes table.run or, to be one query, table.runPlain.
func (t *table) survey(ctx context.Context, run runner) (v survey, err error) {
	const query = `SELECT
		coalesce((SELECT id FROM {schema}{table} {by_state} WHERE state = 'ready' ORDER BY id DESC LIMIT 1), 0),
		coalesce((SELECT {age} FROM {schema}{table} {by_state} WHERE state = 'ready' ORDER BY id LIMIT 1), 0),
		coalesce((SELECT {age} FROM {schema}{table} {by_state} WHERE state = 'held' ORDER BY id LIMIT 1), 0),
		(SELECT 1 FROM {schema}{table} {by_wake} WHERE state = 'scheduled' AND wake_at < {now} ORDER BY wake_at LIMIT 1) IS NOT NULL,
		(SELECT 1 FROM {schema}{table} {by_wake} WHERE state = 'stuck' AND wake_at < {now} ORDER BY wake_at LIMIT 1) IS NOT NULL,
		(SELECT 1 FROM {schema}{table} {by_state} WHERE state = 'held' ORDER BY id LIMIT 1) IS NOT NULL,
		coalesce((SELECT id FROM {schema}{table} {by_state} WHERE state = 'stuck' ORDER BY id LIMIT 1), 0),
		(SELECT last_error FROM {schema}{table} {by_state} WHERE state = 'stuck' ORDER BY id LIMIT 1),
		coalesce((SELECT owner FROM {schema}{table_relay} WHERE id = 1 AND expires_at > {now}), '')`
	err = run(ctx, func(s step) error {
		return s.query(func(rows *sql.Rows) error {
			return rows.Scan(&v.newestReady, (*seconds)(&v.lag), (*seconds)(&v.heldLag),
				&v.anyDue, &v.anyToRetry, &v.anyHeld, &v.firstStuck, &v.stuckError, &v.leasedTo)
		}, t.sql(query))
	})
	return v, err
}

// trouble returns what is wrong with the messages in the table, or nil.
func (v survey) trouble() error {
	switch {
	case v.firstStuck != 0:
		return fmt.Errorf("a message is stuck (row %d), and is tried again until it goes: %s", v.firstStuck, text.Line(string(v.stuckError), maxErrorText))
	case v.heldLag > maxLag:
		return fmt.Errorf("a key is %s behind; if that grows, an open transaction has locked its first message", v.heldLag.Round(time.Second))
	case v.lag > maxLag:
		return fmt.Errorf("the relay is %s behind", v.lag.Round(time.Second))
	}
	return nil
}

// seconds scans {age}.
type seconds time.Duration

func (s *seconds) Scan(column any) error {
	var number sql.NullFloat64
	err := number.Scan(column)
	*s = seconds(max(number.Float64, 0) * float64(time.Second))
	return err
}
