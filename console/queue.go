package console

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/spillway/spillway/errorqueue"
)

// retryInterval is the pause before a scan that could not begin is tried again.
const retryInterval = 2 * time.Second

// parkingQueue is a queue of failed messages. It runs one scan or one job at a time.
type parkingQueue struct {
	name   string
	config Config
	tasks  *tasks
	fleet  *fleetAccess

	opening sync.Mutex
	opened  *errorqueue.Queue

	mu       sync.Mutex
	state    queueState
	viewedAt time.Time
	// warnings are those of the scan or job that is running.
	warnings []string
}

// queueState is what pages show of a parkingQueue.
type queueState struct {
	// snapshot is nil until a scan has succeeded.
	snapshot *snapshot
	// Warnings are those of the snapshot's scan, or of a later job.
	Warnings []string
	Scanning bool
	// Progress and Err are those of the latest scan.
	Progress errorqueue.Progress
	Err      error
	// WillRetry is set if that scan failed before it asked for messages. Any other is not tried again
	// unasked, because each try would count toward a quorum queue's delivery limit.
	WillRetry bool
	endedAt   time.Time
	// Job is the one that is running, if any.
	Job *job
}

func (s queueState) isBusy() bool { return s.Scanning || s.Job != nil }

// open connects if that has not succeeded yet. From then on, the queue reconnects by itself.
func (q *parkingQueue) open(ctx context.Context) (_ *errorqueue.Queue, err error) {
	q.opening.Lock()
	defer q.opening.Unlock()
	if err := errors.Join(ctx.Err(), q.tasks.ctx.Err()); err != nil {
		return nil, err
	}
	if q.opened == nil {
		q.opened, err = errorqueue.Open(ctx, errorqueue.Config{
			URL: q.config.URL, TLS: q.config.TLS, Credentials: q.config.Credentials, Timeout: q.config.Timeout, Queue: q.name, Warn: q.warn,
		})
	}
	return q.opened, err
}

func (q *parkingQueue) warn(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !slices.Contains(q.warnings, err.Error()) {
		q.warnings = append(q.warnings, err.Error())
	}
}

// view returns the state, whose snapshot can be read until release is called.
func (q *parkingQueue) view() (state queueState, release func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.viewedAt = time.Now()
	if q.state.snapshot == nil {
		return q.state, func() {}
	}
	q.state.snapshot.readers.Add(1)
	return q.state, q.state.snapshot.readers.Done
}

// depthSeenSince returns the depth by the console's own work, if that is later than t. The broker cannot count a queue that is being read.
func (q *parkingQueue) depthSeenSince(t time.Time) (depth int, seen bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch s := q.state; {
	case s.Scanning:
		return s.Progress.Total, s.Progress.Total > 0
	case s.snapshot != nil && s.Job == nil && len(s.Warnings) == 0 && s.snapshot.madeAt.After(t) && time.Since(s.snapshot.madeAt) < maxLag:
		return s.snapshot.depth(), true
	}
	return 0, false
}

// scanIfNeeded starts the first scan, or one more try of a scan that could not begin.
func (q *parkingQueue) scanIfNeeded() {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.state
	if s.snapshot == nil && s.Err == nil || s.WillRetry && time.Since(s.endedAt) >= retryInterval {
		q.startScan()
	}
}

// scanAgain starts a scan, unless one has ended since the person's page was made.
func (q *parkingQueue) scanAgain(seen string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if seen == q.state.LatestScan() {
		q.startScan()
	}
}

// LatestScan identifies the scan that ended last.
func (s queueState) LatestScan() string { return s.endedAt.UTC().Format(time.RFC3339Nano) }

// startScan needs q.mu.
func (q *parkingQueue) startScan() {
	if q.state.isBusy() {
		return
	}
	// A retry goes on showing its error until it gets anywhere, so that the page does not flicker.
	if !q.state.WillRetry {
		q.state.Err = nil
	}
	q.state.Scanning, q.state.Progress = true, errorqueue.Progress{}
	q.tasks.start(func(ctx context.Context) {
		queue, err := q.openIfFree(ctx)
		if err != nil {
			q.endScan(nil, err, true)
			return
		}
		fresh, err := scan(errorqueue.WithProgress(ctx, q.noteProgress), queue, q.config)
		q.endScan(fresh, err, false).discard()
	})
}

// openIfFree finds out, without taking a message, what would keep a scan from beginning.
func (q *parkingQueue) openIfFree(ctx context.Context) (*errorqueue.Queue, error) {
	switch d := q.count(ctx, q.name); {
	case d.Err != nil:
		return nil, d.Err
	case d.Consumers > 0:
		return nil, errorqueue.ErrBusy
	}
	return q.open(ctx)
}

func (q *parkingQueue) noteProgress(progress errorqueue.Progress) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.state.Progress, q.state.Err, q.state.WillRetry = progress, nil, false
}

func (q *parkingQueue) endScan(fresh *snapshot, err error, retry bool) (replaced *snapshot) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := &q.state
	s.Scanning, s.Err, s.WillRetry, s.endedAt = false, err, retry, time.Now()
	if err == nil {
		replaced, s.snapshot, s.Warnings = s.snapshot, fresh, q.warnings
	}
	q.warnings = nil
	return replaced
}

// beginJob reserves the queue, if it is free.
func (q *parkingQueue) beginJob(j *job) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.state.isBusy() {
		return busyError{q.state.Job}
	}
	q.state.Job = j
	return nil
}

// endJob frees the queue, and takes the messages that are gone out of the snapshot, which saves a scan.
func (q *parkingQueue) endJob(gone []string) (warnings []string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if old := q.state.snapshot; old != nil {
		_, rest := old.partition(gone)
		q.state.snapshot = newSnapshot(old.store, rest)
	}
	if len(q.warnings) > 0 {
		q.state.Warnings = slices.Clip(q.warnings)
	}
	warnings, q.warnings, q.state.Job = q.warnings, nil, nil
	return warnings
}

// forget discards the snapshot if nobody has looked at it for that long.
func (q *parkingQueue) forget(idle time.Duration) {
	var unused *snapshot
	q.mu.Lock()
	if !q.state.isBusy() && time.Since(q.viewedAt) >= idle {
		unused, q.state = q.state.snapshot, queueState{}
	}
	q.mu.Unlock()
	unused.discard()
}

// close must follow the end of all tasks.
func (q *parkingQueue) close() {
	q.mu.Lock()
	last := q.state.snapshot
	q.state = queueState{}
	q.mu.Unlock()
	last.discard()

	q.opening.Lock()
	defer q.opening.Unlock()
	if q.opened != nil {
		_ = q.opened.Close()
	}
}
