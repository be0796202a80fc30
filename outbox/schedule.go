package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/sqlstore"
	"github.com/spillway/spillway/internal/text"
)

// waitOf returns how long from now a message must wait. The database adds that to its own time, so its clock need not agree with ours.
func waitOf(metadata message.Metadata, now time.Time) (time.Duration, error) {
	untilText, forText := metadata[delay.DelayedUntilKey], metadata[delay.DelayedForKey]
	if untilText == "" && forText == "" {
		return 0, nil
	}
	length, err := time.ParseDuration(forText)
	if forText != "" && err != nil {
		return 0, fmt.Errorf("its %s is %q, and not a duration such as 72h", delay.DelayedForKey, text.Cut(forText, 40))
	}
	if untilText == "" {
		return length, nil
	}
	until, err := time.Parse(time.RFC3339, untilText)
	if err != nil {
		return 0, fmt.Errorf("its %s is %q, and not a time in RFC 3339", delay.DelayedUntilKey, text.Cut(untilText, 40))
	}
	// Watermill cuts the time to a whole second, so the true one is up to a second later. It is no later than the delay's length from now.
	return min(max(length, until.Sub(now)), until.Add(time.Second).Sub(now)), nil
}

// Cancel withdraws the message with this UUID, if tx commits. It may be scheduled, stuck or just not sent yet.
//
// If found is true, the message has reached no queue, and never will. If found is false, there is no such message,
// or it is too late: the message has been sent, or is being sent. Messages that share a UUID are each withdrawn if there is time.
func (o *Outbox) Cancel(ctx context.Context, tx Tx, uuid string) (found bool, err error) {
	if err := checkTx(tx); err != nil {
		return false, err
	}
	if found, err = o.table.cancel(ctx, tx, uuid); err != nil {
		return false, fmt.Errorf("outbox: cannot cancel message %q: %w", text.Cut(uuid, 64), err)
	}
	return found, nil
}

const unsent = " FROM {schema}{table} WHERE uuid = ? AND sends = 0"

func (t *table) cancel(ctx context.Context, tx Tx, uuid string) (bool, error) {
	// On MySQL a DELETE by UUID would lock a gap in the index, and so hold up other transactions' inserts. One by primary key does not.
	if q, ok := tx.(querier); ok && t.Dialect == sqlstore.MySQL {
		ids, complete, err := t.findUnsent(ctx, q, uuid)
		found := false
		if err == nil && len(ids) > 0 {
			found, err = deletesAny(ctx, tx, t.sql("{delete} WHERE sends = 0")+" AND id IN ("+listOf(ids)+")")
		}
		if found || complete || err != nil {
			return found, err
		}
	}
	return deletesAny(ctx, tx, t.sql("DELETE"+unsent), []byte(uuid))
}

func deletesAny(ctx context.Context, tx Tx, statement string, args ...any) (bool, error) {
	result, err := tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return false, err
	}
	deleted, err := result.RowsAffected()
	return deleted > 0, err
}

// connectionPatience bounds a transaction's wait for a second connection, which a full pool may never have.
const connectionPatience = 250 * time.Millisecond

// findUnsent also looks outside the transaction, whose snapshot can be older than the message. It is not complete if no connection is free for that.
func (t *table) findUnsent(ctx context.Context, tx querier, uuid string) (ids []int64, complete bool, err error) {
	query := t.sql("SELECT id" + unsent)
	if ids, err = (step{ctx, t, tx}).queryIDs(query, []byte(uuid)); err != nil {
		return nil, false, err
	}
	if pool := t.db.Stats(); len(ids) > 0 && pool.MaxOpenConnections > 0 && pool.InUse >= pool.MaxOpenConnections {
		return ids, false, nil
	}
	waiting, cancel := context.WithTimeout(ctx, connectionPatience)
	defer cancel()
	conn, err := t.db.Conn(waiting)
	if err != nil {
		return ids, false, ctx.Err()
	}
	defer conn.Close()
	outside, err := step{ctx, t, conn}.queryIDs(query, []byte(uuid))
	return append(ids, outside...), true, err
}
