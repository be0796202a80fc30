package console

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/guard"
)

const (
	// These bound what finished and unconfirmed jobs keep in memory and on disk.
	maxJobs    = 50
	maxJobIDs  = 2_000_000
	maxExports = 5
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
	export *spool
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
	// HasFile is set if there is an export to download.
	HasFile bool
}

var errQueueBusy = errors.New("the console is reading or changing this queue for somebody else: try again when that is over")

func (j *job) view() jobState {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.usedAt = time.Now()
	return j.state
}

// start does nothing to a job that has been started or declined.
func (j *job) start(options errorqueue.ReplayOptions) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state.Phase != proposed {
		return nil
	}
	if !j.queue.beginJob(j) {
		return errQueueBusy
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
	switch j.state.Phase {
	case proposed:
		j.state.Phase = declined
	case running:
		j.state.Phase = stopping
		j.cancel()
	}
}

func (j *job) noteProgress(progress errorqueue.Progress) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.state.Progress = progress
}

func (j *job) run(ctx context.Context, options errorqueue.ReplayOptions) {
	event := Event{Action: j.Action, User: options.By, Queue: j.queue.name, To: options.To, IDs: slices.Clone(j.ids)}
	var export *spool
	if event.Err = j.audit(event); event.Err == nil {
		export, event.Err = j.act(ctx, options, &event)
	}
	event.Ended = true
	auditErr := j.audit(event)
	warnings := j.queue.endJob(slices.Concat(event.Report.IDs, event.Report.Missing))
	if auditErr != nil {
		warnings = append(warnings, auditErr.Error())
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	s := &j.state
	s.Phase, s.Done, s.Report, s.Err, s.Warnings = ended, event.Done, event.Report, event.Err, warnings
	j.export, s.HasFile, j.usedAt = export, export != nil, time.Now()
}

func (j *job) audit(event Event) error {
	hook := j.queue.config.Audit
	if hook != nil && guard.Call(func() error { hook(event); return nil }) != nil {
		return errors.New("the console's Audit function panicked")
	}
	return nil
}

// act fills in the event's outcome, and returns the file of an export.
func (j *job) act(ctx context.Context, options errorqueue.ReplayOptions, event *Event) (export *spool, err error) {
	queue, err := j.queue.open(ctx)
	if err != nil {
		return nil, err
	}
	selection := errorqueue.Selection{Exactly: j.ids}
	switch j.Action {
	case Replay:
		event.Report, err = queue.Replay(ctx, selection, options)
	case Edit:
		event.Report, err = queue.ReplayEdited(ctx, j.ids[0], j.edit.body, options)
	case Drop:
		event.Report, err = queue.Drop(ctx, selection, errorqueue.DropOptions{})
	case Export:
		export, event.Done, err = exportToSpool(ctx, queue, selection)
		return export, err
	}
	event.Done = len(event.Report.IDs)
	return nil, err
}

// exportToSpool returns no file unless the pass was whole, so that nobody takes a part for all.
func exportToSpool(ctx context.Context, queue *errorqueue.Queue, selection errorqueue.Selection) (*spool, int, error) {
	file, err := newSpool()
	if err != nil {
		return nil, 0, err
	}
	written, err := queue.Export(ctx, file, selection)
	if flushErr := file.flush(); flushErr != nil {
		err = flushErr
	}
	if written == 0 || err != nil && !errors.Is(err, errorqueue.ErrNoMessage) {
		file.close()
		return nil, 0, err
	}
	return file, written, err
}

// file returns the export, or nil. It may be closed at any time, and reading it then fails.
func (j *job) file() *spool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.export
}

// releaseIfIdle ends the life of a job that is not running and has not been looked at for that long, and reports whether it did.
func (j *job) releaseIfIdle(idle time.Duration) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state.Phase == running || j.state.Phase == stopping || time.Since(j.usedAt) < idle {
		return false
	}
	if j.state.Phase == proposed {
		j.state.Phase = declined
	}
	j.export.close()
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
	var count, ids, exports int
	js.all = slices.DeleteFunc(js.all, func(old *job) bool {
		count, ids = count+1, ids+len(old.ids)
		if old.Action == Export {
			exports++
		}
		isExcess := count > maxJobs || ids > maxJobIDs || old.Action == Export && exports > maxExports
		return isExcess && old != j && old.releaseIfIdle(0)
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

func (js *jobs) forget(idle time.Duration) {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.all = slices.DeleteFunc(js.all, func(j *job) bool { return j.releaseIfIdle(idle) })
}
