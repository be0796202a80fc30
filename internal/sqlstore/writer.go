package sqlstore

import (
	"context"
	"database/sql"
	"runtime"
	"sync"
	"weak"

	"golang.org/x/sync/semaphore"
)

// Writer queues those who want SQLite's one write lock, because SQLite has them poll for it, or fail.
// A nil Writer, as other databases have, lets everyone in at once.
type Writer struct {
	// Handlers pass line before they wait for lock, so that a brief step waits for two handlers at most.
	line, lock *semaphore.Weighted
}

// writers maps a weak.Pointer[sql.DB] to its *Writer, so that an inbox and an outbox on one database share it.
var writers sync.Map

// WriterOf returns the Writer of db.
func WriterOf(db *sql.DB, dialect string) *Writer {
	if dialect != SQLite {
		return nil
	}
	key := weak.Make(db)
	writer, known := writers.LoadOrStore(key, &Writer{semaphore.NewWeighted(1), semaphore.NewWeighted(1)})
	if !known {
		runtime.AddCleanup(db, writers.Delete, any(key))
	}
	return writer.(*Writer)
}

// Acquire waits for the lock, first come first served, for a handler that may keep it long.
func (w *Writer) Acquire(ctx context.Context) error {
	if w == nil {
		return nil
	}
	if err := w.line.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.line.Release(1)
	return w.lock.Acquire(ctx, 1)
}

// Release follows each Acquire that has succeeded.
func (w *Writer) Release() {
	if w != nil {
		w.lock.Release(1)
	}
}

// Do calls brief work with the lock, ahead of all but the first of those who wait in Acquire.
func (w *Writer) Do(ctx context.Context, work func() error) error {
	if w != nil {
		if err := w.lock.Acquire(ctx, 1); err != nil {
			return err
		}
		defer w.lock.Release(1)
	}
	return work()
}
