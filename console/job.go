package console

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/spool"
)

const (
	// These bound what finished and unconfirmed jobs keep in memory and on disk.
	maxJobs       = 50
	maxJobIDs     = 2_000_000
	maxDownloaded = 5
)

type phase string

const (
	proposed phase = "proposed"
	running  phase = "running"
	stopping phase = "stopping"
	ended    phase = "ended"
	// declined is a job that was cancelled before it began.
	declined phase = "declined"
)

// job is an action on a fixed set of messages. It runs at most once, so a form that is sent twice acts once.
type job struct {
	ID     string
	Action Action
	queue  *parkingQueue
	ids    []string
	// back is the list that the messages were picked from.
	back   string
	review review
	// edit is set if Action is Edit.
	edit *edit

	mu     sync.Mutex
	state  jobState
	usedAt time.Time
	cancel context.CancelFunc
	export *spool.File
}

// jobState is what changes in a job.
type jobState struct {
	Phase    phase
	Options  errorqueue.ReplayOptions
	Progress errorqueue.Progress

	Done     int
	Report   errorqueue.Report
	Warnings []string
	Err      error
	// missing lists the messages that had left the queue before the job came to them.
	missing []string
	EndedAt time.Time
	// HasFile is set if there is an export to download, and IsDownloaded once all of it has been sent.
	HasFile, IsDownloaded bool
	// isLastCopy is set if messages in the file have been dropped since its latest download.
	isLastCopy bool
}

// busyError means that the queue is taken by a job, or if that is nil, by a scan.
type busyError struct{ job *job }

func (e busyError) Error() string {
	if e.job == nil {
		return "the console is reading this queue: confirm again when that is over"
	}
	return "another action is running on this queue: confirm again when that is over"
}

func (j *job) view() jobState {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.usedAt = time.Now()
	return j.state
}

// peek is view, and does not count as a use.
func (j *job) peek() jobState {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state
}

// start does nothing to a job that has been started or declined.
func (j *job) start(options errorqueue.ReplayOptions) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state.Phase != proposed {
		return nil
	}
	if err := j.queue.beginJob(j); err != nil {
		return err
	}
	j.state.Phase, j.state.Options = running, options
	ctx, cancel := context.WithCancel(j.queue.tasks.ctx)
	j.cancel = cancel
	j.queue.tasks.start(func(context.Context) {
		defer cancel()
		j.run(errorqueue.WithProgress(ctx, j.noteProgress), options)
	})
	return nil
}

func (j *job) stop() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state.Phase == running {
		j.state.Phase = stopping
		j.cancel()
	}
}

// decline reports false if the job has been started.
func (j *job) decline() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state.Phase == proposed {
		j.state.Phase = declined
	}
	return j.state.Phase == declined
}

// sequel returns the messages of an action that the report of this one offers:
// a drop of what was exported, or another try at what is left.
func (j *job) sequel(action Action) []string {
	s := j.view()
	if s.Phase == ended && (action == j.Action || action == Drop && s.HasFile && !s.HasMetLimit()) {
		return without(j.ids, slices.Concat(s.Report.IDs, s.missing))
	}
	return nil
}

func (j *job) noteProgress(progress errorqueue.Progress) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.state.Progress = progress
}

func (j *job) run(ctx context.Context, options errorqueue.ReplayOptions) {
	event := Event{Action: j.Action, User: options.By, Queue: j.queue.name, To: options.To, IDs: slices.Clone(j.ids)}
	var export *spool.File
	if event.Err = j.queue.config.audit(event); event.Err == nil {
		export, event.Err = j.act(ctx, options, &event)
	}
	event.Ended = true
	auditErr := errors.Join(j.queue.config.audit(event), j.queue.fleet.record(ctx, event))
	missing := event.Report.Missing
	if j.Action == Export {
		missing = errorqueue.MissingIDs(event.Err)
	}
	warnings := j.queue.endJob(slices.Concat(event.Report.IDs, missing))
	if auditErr != nil {
		warnings = append(warnings, auditErr.Error())
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	s := &j.state
	s.Phase, s.Done, s.Report, s.Err, s.Warnings = ended, event.Done, event.Report, event.Err, warnings
	j.export, s.HasFile, s.missing, s.EndedAt, j.usedAt = export, export != nil, missing, time.Now(), time.Now()
}

func (c Config) audit(event Event) error {
	if c.Audit != nil && guard.Call(func() error { c.Audit(event); return nil }) != nil {
		return errors.New("the console's Audit function panicked")
	}
	return nil
}

// act fills in the event's outcome, and returns the file of an export.
func (j *job) act(ctx context.Context, options errorqueue.ReplayOptions, event *Event) (export *spool.File, err error) {
	queue, err := j.queue.open(ctx)
	if err != nil {
		return nil, err
	}
	selection := errorqueue.Selection{Exactly: j.ids}
	switch j.Action {
	case Replay:
		event.Report, err = queue.Replay(ctx, selection, options)
	case Edit:
		event.Report, err = queue.ReplayEdited(ctx, j.ids[0], j.edit.Body, options)
	case Drop:
		event.Report, err = queue.Drop(ctx, selection, errorqueue.DropOptions{By: options.By, Exchange: options.Exchange})
	case Export:
		export, event.Done, err = exportToSpool(ctx, queue, selection)
		return export, err
	}
	event.Done = len(event.Report.IDs)
	return nil, err
}

// releaseIfIdle ends the life of a job that has not been looked at for that long, and reports whether it did.
// It spares one that is running, and an export that is younger than exportAge and may be needed.
func (j *job) releaseIfIdle(idle, exportAge time.Duration) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch s := j.state; {
	case s.Phase == running, s.Phase == stopping:
		return false
	case s.HasFile && (!s.IsDownloaded || s.isLastCopy):
		if time.Since(s.EndedAt) < exportAge {
			return false
		}
	case time.Since(j.usedAt) < idle:
		return false
	}
	if j.state.Phase == proposed {
		j.state.Phase = declined
	}
	j.export.Close()
	return true
}

// jobs holds the recent jobs, newest first.
type jobs struct {
	mu  sync.Mutex
	all []*job
}

func (js *jobs) add(j *job) {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.all = slices.Insert(js.all, 0, j)
	var count, ids, downloaded int
	js.all = slices.DeleteFunc(js.all, func(old *job) bool {
		count, ids = count+1, ids+len(old.ids)
		isExcess := count > maxJobs || ids > maxJobIDs
		if old.peek().IsDownloaded {
			downloaded++
			isExcess = isExcess || downloaded > maxDownloaded
		}
		return isExcess && old != j && old.releaseIfIdle(0, exportLife)
	})
}

func (js *jobs) find(id string) *job {
	js.mu.Lock()
	defer js.mu.Unlock()
	if at := slices.IndexFunc(js.all, func(j *job) bool { return j.ID == id }); at >= 0 {
		return js.all[at]
	}
	return nil
}

func (js *jobs) forget(idle, exportAge time.Duration) {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.all = slices.DeleteFunc(js.all, func(j *job) bool { return j.releaseIfIdle(idle, exportAge) })
}
