package inbox

import (
	"context"
	"time"
)

const (
	// cleanupBatch is the most rows that one transaction deletes, so that it holds up no handler for long.
	cleanupBatch    = 1000
	cleanupTimeout  = 30 * time.Second
	cleanupInterval = time.Minute
)

// cleanUp deletes expired rows, now and at intervals, until ctx ends.
func (in *Inbox) cleanUp(ctx context.Context, interval time.Duration) {
	for {
		if err := in.deleteExpired(ctx); err != nil && ctx.Err() == nil {
			in.logger.Error("Cannot delete the inbox's expired rows", err, nil)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}

func (in *Inbox) deleteExpired(ctx context.Context) error {
	for {
		batchCtx, cancel := context.WithTimeout(ctx, cleanupTimeout)
		deleted, err := in.table.commitAll(batchCtx, in.table.sql.deleteExpired)
		cancel()
		if err != nil || deleted < cleanupBatch {
			return err
		}
	}
}
