package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

const (
	// The counter is committed with the messages. It tells, after the database was killed, whether they were.
	createCounter = "CREATE TABLE counter AS SELECT 0 AS next"
	// transactionSize is how many messages are committed together.
	transactionSize = 200
)

// produce commits messages to the outbox as they are allowed, until ctx ends.
func (c *campaign) produce(ctx context.Context) {
	for ctx.Err() == nil {
		committed, _ := c.books.progress()
		end := min(committed+transactionSize, int(c.allowed.Load()))
		if end > committed && c.commitUpTo(ctx, end) == nil {
			c.books.recordCommit(end, time.Now())
		} else {
			_ = pause(ctx, pollInterval)
		}
	}
}

func (c *campaign) commitUpTo(ctx context.Context, end int) error {
	tx, err := c.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It fails after a commit.
	var next int
	if err := tx.QueryRowContext(ctx, "SELECT next FROM counter FOR UPDATE").Scan(&next); err != nil {
		return err
	}
	var msgs []*message.Message
	for ; next < end; next++ {
		msg := message.NewMessage(strconv.Itoa(next), c.books.body(next))
		msg.Metadata.Set(keyHeader, strconv.Itoa(c.books.keyOf(next)))
		msgs = append(msgs, msg)
	}
	if _, err := tx.ExecContext(ctx, "UPDATE counter SET next = $1", next); err != nil {
		return err
	}
	if err := c.box.Publisher(tx).Publish(workQueue, msgs...); err != nil {
		return err
	}
	return tx.Commit()
}

func (c *campaign) followPostings(ctx context.Context) {
	for pause(ctx, 2*pollInterval) == nil {
		_ = c.readPostings(ctx) // What this misses stays for the next time.
	}
}

// readPostings moves the committed postings to the books.
func (c *campaign) readPostings(ctx context.Context) error {
	rows, err := c.db.QueryContext(ctx, "SELECT position, number FROM postings")
	if err != nil {
		return err
	}
	defer rows.Close()
	var recorded []int64
	var unknown error
	for now := time.Now(); rows.Next(); {
		var position int64
		var number int
		if err := rows.Scan(&position, &number); err != nil {
			return err
		}
		if c.books.recordPosting(number, position, now) {
			recorded = append(recorded, position)
		} else {
			unknown = errors.New("the database holds a posting of the unknown message " + strconv.Itoa(number))
		}
	}
	if len(recorded) > 0 {
		_, err = c.db.ExecContext(ctx, "DELETE FROM postings WHERE position IN (SELECT unnest($1::bigint[]))", recorded)
	}
	return errors.Join(rows.Err(), err, unknown)
}
