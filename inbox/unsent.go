package inbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/pipeline"
)

// A message whose outputs cannot be published is parked after its commit. Its row must then last until the replay.

const (
	unsentRetention = 10 * 365 * 24 * time.Hour
	expiryTimeout   = 30 * time.Second
)

var errEditIgnored = errors.New("its handler had committed before it was parked; to have it handled again, delete its row from the inbox's table")

// noteCommit has the pipeline keep the row before it gives up on these outputs.
func (e *entry) noteCommit(ctx context.Context, outputs []*message.Message) {
	if len(outputs) == 0 {
		return
	}
	pipeline.NoteCommit(ctx, func() error {
		if err := e.setExpiry(ctx, max(unsentRetention, e.inbox.config.retention())); err != nil {
			return fmt.Errorf("inbox: cannot keep the message's row for its replay: %w", err)
		}
		return nil
	})
}

// noteNoCommit is for a message that is not on record, though its header may say so.
func (e *entry) noteNoCommit() {
	if e.wasParkedAfterCommit() {
		pipeline.NoteCommit(e.msg.Context(), nil)
	}
}

func (e *entry) wasParkedAfterCommit() bool { return e.header(header.Committed) != "" }

// resumeExpiry gives the row of such a message the ordinary retention, now that the message is back.
func (e *entry) resumeExpiry(ctx context.Context) {
	if !e.wasParkedAfterCommit() {
		return
	}
	if err := e.setExpiry(ctx, e.inbox.config.retention()); err != nil {
		e.logger().Error("A replayed message's row is kept longer than the retention", guard.Loggable(err), e.logFields())
	}
}

func (e *entry) setExpiry(ctx context.Context, after time.Duration) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), expiryTimeout)
	defer cancel()
	t := e.inbox.table
	return t.writer.Do(ctx, func() error {
		_, err := t.db.ExecContext(ctx, t.sql.setExpiry, int64(after/time.Second), e.row.key())
		return err
	})
}

func (e *entry) noteIgnoredEdit() {
	if header.ReadHistory(map[string]any{header.HistoryName: e.header(header.HistoryName)}).Edited {
		e.logger().Error("An edited message is skipped as a duplicate", errEditIgnored, e.logFields())
	}
}
