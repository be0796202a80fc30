package console

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/errorqueue"
)

const (
	// reviewedGroups is how many groups the question lists, and surveyedOrigins how many destinations it looks at.
	reviewedGroups  = 8
	surveyedOrigins = 20
	surveyTime      = 2 * time.Second
)

var (
	errNotRead = problem{http.StatusConflict, "The queue is being read again", "Nothing has been changed. Go back, and try again in a moment."}
	errGone    = problem{http.StatusConflict, "These messages are no longer here", "Somebody has replayed or dropped them. This request has changed nothing."}
)

// review is what a person is told before an action.
type review struct {
	Count int
	// Expected is how many the person had picked, if that is not Count.
	Expected   int
	Groups     []tally
	MoreGroups int
	// NoOrigin counts the messages that do not say where they failed.
	NoOrigin int
	// Missing and Unread name the origins that do not exist, and those with no consumer.
	Missing, Unread []string
	// Warnings are those of the last look at the queue, since the action is one more.
	Warnings []string
}

func (j *job) URL() string { return "action?job=" + j.ID }

func newJob(r *request, action Action, entries []entry, back string) *job {
	r.release()
	j := &job{
		ID: rand.Text(), Action: action, queue: r.queue, back: back,
		ids: make([]string, len(entries)), state: jobState{Phase: proposed}, usedAt: time.Now(),
	}
	for i, e := range entries {
		j.ids[i] = e.id
	}
	groups := tallies(entries)
	listed := min(len(groups), reviewedGroups)
	j.review = review{Count: len(entries), Groups: slices.Clone(groups[:listed]), MoreGroups: len(groups) - listed, Warnings: r.state.Warnings}
	if action == Replay || action == Edit {
		j.review.survey(r, groups)
	}
	return j
}

// survey looks at the queues that a replay would send to. The report has the last word, so a slow broker is not waited for.
func (v *review) survey(r *request, groups []tally) {
	var origins []string
	for _, t := range groups {
		if t.Origin == "" {
			v.NoOrigin += t.Count
		} else if len(origins) < surveyedOrigins && !slices.Contains(origins, t.Origin) {
			origins = append(origins, t.Origin)
		}
	}
	ctx, cancel := context.WithTimeout(r.Context(), surveyTime)
	defer cancel()
	for _, origin := range origins {
		if d := r.queue.count(ctx, origin); d.IsMissing() {
			v.Missing = append(v.Missing, origin)
		} else if d.Err == nil && d.Consumers == 0 {
			v.Unread = append(v.Unread, origin)
		}
	}
}

// propose fixes the messages of an action, and leads to the question. They are the ticked ones, or else all that match.
func (c *Console) propose(r *request) error {
	action := Action(r.PostForm.Get("action"))
	if action != Replay && action != Drop && action != Export {
		return badRequest(errors.New("the action must be replay, drop or export"))
	}
	if !c.config.Authorize(r.Request, action) {
		return errForbidden
	}
	f, err := parseFilter(r.Form)
	if err != nil {
		return badRequest(err)
	}
	s := r.view()
	if s == nil {
		return errNotRead
	}

	ticked := r.PostForm["id"]
	expected := len(ticked)
	entries, _ := s.partition(ticked)
	if len(ticked) == 0 {
		if expected, err = strconv.Atoi(r.PostForm.Get("matching")); err != nil {
			return badRequest(errors.New("the form selects no messages"))
		}
		if entries, err = f.apply(r.Context(), s); err != nil {
			return err
		}
	}
	if len(entries) == 0 {
		return errGone
	}
	j := newJob(r, action, entries, f.link(r.queue.name))
	if expected != len(entries) {
		j.review.Expected = expected
	}
	c.jobs.add(j)
	return r.redirect(j.URL())
}

// jobPage is the question, then the progress, and then the report.
type jobPage struct {
	jobState
	Job    *job
	Review review
	Edit   *edit
	Back   string
	// EditorURL leads back to the text of an edit.
	EditorURL string
	// MayDecide is false for somebody who may only watch.
	MayDecide bool
	// Refusal is why the job has not been started. Rate and To are what the person had typed.
	Refusal  error
	Rate, To string
}

var verbs = map[Action]struct{ Do, Doing, Done string }{
	Replay: {"Replay", "Replaying", "Replayed"},
	Edit:   {"Replay", "Replaying", "Replayed"},
	Drop:   {"Drop", "Dropping", "Dropped"},
	Export: {"Export", "Exporting", "Exported"},
}

func (p jobPage) Verb() string  { return verbs[p.Job.Action].Do }
func (p jobPage) Sends() bool   { return p.Job.Action == Replay || p.Job.Action == Edit }
func (p jobPage) Handled() int  { return p.Progress.Removed + p.Progress.Kept }
func (p jobPage) Stopped() bool { return errors.Is(p.Err, context.Canceled) }

// Failure is the error that ended the job early, if it was not a person who did.
func (p jobPage) Failure() error {
	if p.Stopped() || errors.Is(p.Err, errorqueue.ErrNoMessage) {
		return nil
	}
	return p.Err
}

// Missing counts the messages that had left the queue before the job came to them.
func (p jobPage) Missing() int {
	if p.Job.Action == Export && errors.Is(p.Err, errorqueue.ErrNoMessage) {
		return p.Review.Count - p.Done
	}
	return len(p.Report.Missing)
}

// NotReached counts the messages that a job which ended early did not come to.
func (p jobPage) NotReached() int {
	rest := p.Review.Count - p.Done - p.Missing()
	for _, kept := range p.Report.Kept {
		rest -= len(kept.IDs)
	}
	return rest
}

func (p jobPage) title() string {
	verb, what := verbs[p.Job.Action], counted(p.Review.Count, "message")
	if p.Job.Action == Edit {
		what = "the edited message"
	}
	switch {
	case p.Phase == proposed:
		return fmt.Sprintf("%s %s?", verb.Do, what)
	case p.Phase == declined:
		return "Cancelled"
	case p.Phase != ended:
		return fmt.Sprintf("%s %s", verb.Doing, what)
	case p.Done == p.Review.Count:
		return fmt.Sprintf("%s %s", verb.Done, what)
	case p.Done == 0:
		return "Nothing was " + strings.ToLower(verb.Done)
	}
	return fmt.Sprintf("%s %s of %s", verb.Done, number(p.Done), what)
}

func (c *Console) showJob(r *request) error { return c.renderJob(r, http.StatusOK, nil) }

func (c *Console) renderJob(r *request, status int, refusal error) error {
	j := r.job
	if j == nil {
		return errNoJob
	}
	content := jobPage{
		jobState: j.view(), Job: j, Review: j.review, Edit: j.edit, Back: j.back,
		MayDecide: c.config.Authorize(r.Request, j.Action),
		Refusal:   refusal, Rate: r.PostForm.Get("rate"), To: r.PostForm.Get("to"),
	}
	if j.edit != nil {
		content.EditorURL = link("edit", j.queue.name, "id", j.ids[0], "job", j.ID)
	}
	p := c.newPage(r, content.title())
	p.Content, p.Version = content, string(content.Phase)
	if content.Phase == running || content.Phase == stopping {
		p.Poll, p.Waits = busyPoll, true
	}
	return render(r.w, status, "job", p)
}

// decideJob confirms or cancels.
func (c *Console) decideJob(r *request) error {
	j := r.job
	switch {
	case j == nil:
		return errNoJob
	case !c.config.Authorize(r.Request, j.Action):
		return errForbidden
	}
	switch r.PostForm.Get("decision") {
	case "cancel":
		if j.stop(); j.view().Phase == declined {
			return r.redirect(j.back)
		}
	case "confirm":
		options, err := c.replayOptions(r)
		if err != nil {
			return c.renderJob(r, http.StatusBadRequest, err)
		}
		if err := j.start(options); err != nil {
			return c.renderJob(r, http.StatusConflict, err)
		}
	default:
		return badRequest(errors.New("the decision must be confirm or cancel"))
	}
	return r.redirect(j.URL())
}

func (c *Console) replayOptions(r *request) (errorqueue.ReplayOptions, error) {
	options := errorqueue.ReplayOptions{To: strings.TrimSpace(r.PostForm.Get("to")), Exchange: c.config.ReplayExchange}
	if c.config.User != nil {
		options.By = c.config.User(r.Request)
	}
	if rate := strings.TrimSpace(r.PostForm.Get("rate")); rate != "" {
		var err error
		if options.Rate, err = strconv.ParseFloat(rate, 64); err != nil || !(options.Rate > 0) || math.IsInf(options.Rate, 0) {
			return options, errors.New("the rate must be a number above 0, or empty for no limit")
		}
	}
	return options, nil
}

func (c *Console) download(r *request) error {
	if !c.config.Authorize(r.Request, Export) {
		return errForbidden
	}
	if r.job == nil || r.job.file() == nil {
		return errNoJob
	}
	h := r.w.Header()
	h.Set("Content-Type", "application/jsonl")
	h.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": r.queue.name + ".jsonl"}))
	for reader := r.job.file().reader(); ; {
		line, err := reader.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			_, err = r.w.Write(line)
		}
		if err != nil {
			// The browser then reports a failed download, and does not keep a part as if it were all.
			panic(http.ErrAbortHandler)
		}
	}
}
