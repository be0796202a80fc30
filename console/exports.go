package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/spool"
)

// maxUndownloaded bounds the disk that exports take. None is discarded for a newer one, so more are refused.
const maxUndownloaded = 20

// export is a job that has a file.
type export struct {
	jobState
	Job   *job
	Queue string
	// ids are the messages in the file.
	ids []string
}

// KeptUntil is the end of an export that nobody downloads.
func (s jobState) KeptUntil() time.Time { return s.EndedAt.Add(exportLife) }

// HasMetLimit reports whether the job's look has used up the queue's delivery limit, which drops what it has read.
func (s jobState) HasMetLimit() bool { return errors.Is(s.Err, errorqueue.ErrDeliveryLimit) }

// exportToSpool returns no file unless the pass was whole, so that nobody takes a part for all, or the file is the last copy.
func exportToSpool(ctx context.Context, queue *errorqueue.Queue, selection errorqueue.Selection) (*spool.File, int, error) {
	file, err := spool.New()
	if err != nil {
		return nil, 0, err
	}
	written, err := queue.Export(ctx, file, selection)
	if written == 0 || err != nil && !errors.Is(err, errorqueue.ErrNoMessage) && !errors.Is(err, errorqueue.ErrDeliveryLimit) {
		file.Close()
		return nil, 0, err
	}
	return file, written, err
}

// exports returns the newest first.
func (js *jobs) exports() (all []export) {
	js.mu.Lock()
	defer js.mu.Unlock()
	for _, j := range js.all {
		if s := j.peek(); s.HasFile {
			e := export{s, j, j.queue.name, j.ids}
			if s.HasMetLimit() {
				e.ids = nil // Which of them are in the file is not known.
			} else if len(s.missing) > 0 {
				e.ids = without(j.ids, s.missing)
			}
			all = append(all, e)
		}
	}
	return all
}

// keepExportsOf spares the files that are the last copy of what a drop takes. A download does not show that the browser has saved one.
func (js *jobs) keepExportsOf(drop *job) {
	for _, e := range js.exports() {
		if e.Queue == drop.queue.name && len(without(drop.ids, e.ids)) < len(drop.ids) {
			e.Job.mu.Lock()
			e.Job.state.isLastCopy = true
			e.Job.mu.Unlock()
		}
	}
}

func (js *jobs) checkRoomForExport() error {
	if waiting := slices.DeleteFunc(js.exports(), func(e export) bool { return e.IsDownloaded }); len(waiting) >= maxUndownloaded {
		return fmt.Errorf("%d exports have not been downloaded: download one under Exports first", len(waiting))
	}
	return nil
}

func (c *Console) listExports(r *request) error {
	p := c.newPage(r, "Exports")
	if !p.May.Export {
		return errForbidden
	}
	p.Content = c.jobs.exports()
	return render(r.w, http.StatusOK, "exports", p)
}

func (c *Console) download(r *request) error {
	j := r.job
	switch {
	case !c.config.Authorize(r.Request, Export):
		return errForbidden
	case j == nil || !j.view().HasFile:
		return errNoJob
	}
	// The file is set before HasFile, and never again. It may be closed at any time, and reading it then fails.
	file := j.export.Reader()
	name := fmt.Sprintf("%s-%s-%s.jsonl", j.queue.name, j.view().EndedAt.UTC().Format("20060102-150405"), strings.ToLower(j.ID[:4]))
	h := r.w.Header()
	h.Set("Content-Type", "application/jsonl")
	h.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	h.Set("Content-Length", strconv.FormatInt(file.Size(), 10))
	if r.Method == http.MethodHead {
		return nil
	}
	if _, err := io.Copy(r.w, file); err != nil {
		// The browser then reports a failed download, and does not keep a part as if it were all.
		panic(http.ErrAbortHandler)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.state.IsDownloaded, j.state.isLastCopy, j.usedAt = true, false, time.Now()
	return nil
}
