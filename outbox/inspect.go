package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/backlog"
)

// Backlog tells of the messages that are due and not yet sent. Its fields are:
//
//	Messages int           // how many there are
//	Stuck    int           // how many of those the broker has not taken
//	Oldest   time.Duration // how long the oldest has been due, or 0
type Backlog = backlog.Backlog

// Backlog counts the messages that are due. It does not read the rows that are scheduled for later.
func (o *Outbox) Backlog(ctx context.Context) (b Backlog, err error) {
	const columns = "SELECT count(*), count(CASE WHEN state = 'stuck' THEN 1 END), max({age}) FROM {schema}{table} "
	const query = columns + "{by_state} WHERE state IN ('ready', 'stuck', 'held') UNION ALL " +
		columns + "{by_wake} WHERE state = 'scheduled' AND wake_at < {now}"
	err = o.table.run(ctx, func(s step) error {
		return s.query(func(rows *sql.Rows) error {
			var part Backlog
			err := rows.Scan(&part.Messages, &part.Stuck, (*seconds)(&part.Oldest))
			b = Backlog{Messages: b.Messages + part.Messages, Stuck: b.Stuck + part.Stuck, Oldest: max(b.Oldest, part.Oldest)}
			return err
		}, o.table.sql(query))
	})
	if err != nil {
		return Backlog{}, fmt.Errorf("outbox: cannot count the backlog: %w", err)
	}
	return b, nil
}

// StuckMessage is a message that the broker has not taken, and that the relay keeps trying.
type StuckMessage struct {
	// Topic, UUID and Metadata are as they were published.
	Topic, UUID string
	Metadata    message.Metadata
	// Error is that of the latest of its Attempts.
	Error    string
	Attempts int
	// Age is how long it has been due.
	Age time.Duration
	// Behind counts the later messages of its key that wait for it.
	Behind int
}

// Stuck returns up to limit stuck messages, the oldest first. Each goes by itself once its cause is mended.
func (o *Outbox) Stuck(ctx context.Context, limit int) (messages []StuckMessage, err error) {
	const query = `SELECT topic, uuid, metadata, last_error, attempts, {age},
		(SELECT count(*) FROM {schema}{table} later {by_held} WHERE later.held_key = m.held_key AND later.id > m.id)
		FROM {schema}{table} m {by_state} WHERE state = 'stuck' ORDER BY id LIMIT ?`
	if limit < 1 {
		return nil, fmt.Errorf("outbox: the limit must be at least 1, not %d", limit)
	}
	err = o.table.run(ctx, func(s step) error {
		return s.query(func(rows *sql.Rows) error {
			var m StuckMessage
			var topic, uuid, metadata, lastError sql.RawBytes
			if err := rows.Scan(&topic, &uuid, &metadata, &lastError, &m.Attempts, (*seconds)(&m.Age), &m.Behind); err != nil {
				return err
			}
			msg, _ := decode(uuid, metadata, nil) // If the metadata is damaged, last_error says so.
			m.Topic, m.UUID, m.Metadata, m.Error = string(topic), msg.UUID, msg.Metadata, string(lastError)
			messages = append(messages, m)
			return nil
		}, o.table.sql(query), limit)
	})
	if err != nil {
		return nil, fmt.Errorf("outbox: cannot list the stuck messages: %w", err)
	}
	return messages, nil
}
