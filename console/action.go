package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/readable"
)

func (j *job) URL() string { return "action?job=" + j.ID }

// jobPage is the question, then the progress, and then the report.
type jobPage struct {
	jobState
	Job    *job
	Review review
	Doubts doubts
	Edit   *edit
	Back   string
	// EditorURL leads back to the text of an edit.
	EditorURL string
	// MayDecide is false for somebody who may only watch.
	MayDecide bool
	// Refusal is why the job has not been started. Rate and To are what the person had typed.
	Refusal error
	// Blocker is the job that this one has to wait for.
	Blocker  *job
	Rate, To string
}

var verbs = map[Action]struct{ Do, Doing, Done string }{
	Replay: {"Replay", "Replaying", "Replayed"},
	Edit:   {"Replay", "Replaying", "Replayed"},
	Drop:   {"Drop", "Dropping", "Dropped"},
	Export: {"Export", "Exporting", "Exported"},
}

func (p jobPage) Verb() string { return verbs[p.Job.Action].Do }
func (p jobPage) Sends() bool  { return p.Job.Action == Replay || p.Job.Action == Edit }
func (p jobPage) Handled() int { return p.Progress.Removed + p.Progress.Kept }

// Stopped reports whether a person has ended the job, and nothing worse has happened.
func (p jobPage) Stopped() bool { return errors.Is(p.Err, context.Canceled) && !p.HasMetLimit() }

// Failure is the error that ended the job early, if it was not a person who did.
func (p jobPage) Failure() error {
	if p.Stopped() || errors.Is(p.Err, errorqueue.ErrNoMessage) && !p.HasMetLimit() {
		return nil
	}
	return p.Err
}

// Missing counts the messages that had left the queue before the job came to them.
func (p jobPage) Missing() int { return len(p.missing) }

// CanTryAgain reports whether some of the messages were not acted on, and may still be there.
func (p jobPage) CanTryAgain() bool {
	return p.Phase == ended && p.Edit == nil && p.Done+p.Missing() < p.Review.Count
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
	verb, what := verbs[p.Job.Action], readable.Counted(p.Review.Count, "message")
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
	return fmt.Sprintf("%s %s of %s", verb.Done, readable.Number(p.Done), what)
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
	if busy := new(busyError); errors.As(refusal, busy) {
		content.Blocker = busy.job
	}
	if content.Phase == proposed {
		content.Doubts = c.doubtsAbout(r)
		if refusal == nil {
			// A second try starts from the options of the first.
			content.To = content.Options.To
			if content.Options.Rate > 0 {
				content.Rate = fmt.Sprint(content.Options.Rate)
			}
		}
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

// decideJob confirms or cancels a question, or stops what is running.
func (c *Console) decideJob(r *request) error {
	j := r.job
	switch {
	case j == nil:
		return errNoJob
	case !c.config.Authorize(r.Request, j.Action):
		return errForbidden
	}
	switch r.PostForm.Get("decision") {
	case "stop":
		j.stop()
	case "cancel":
		if !j.decline() {
			return j.decidedAlready()
		}
		return r.redirect(j.back)
	case "confirm":
		return c.confirm(r)
	default:
		return badRequest(errors.New("the decision must be confirm, cancel or stop"))
	}
	return r.redirect(j.URL())
}

// confirm takes the same answer twice for one, as from a double click.
func (c *Console) confirm(r *request) error {
	j := r.job
	options, invalid := c.replayOptions(r)
	if j.view().Phase == proposed {
		if j.Action == Export {
			invalid = cmp.Or(invalid, c.jobs.checkRoomForExport())
		}
		if invalid != nil {
			return c.renderJob(r, http.StatusBadRequest, invalid)
		}
		if err := j.start(options); err != nil {
			return c.renderJob(r, http.StatusConflict, err)
		}
		if j.Action == Drop {
			c.jobs.keepExportsOf(j)
		}
	}
	if state := j.view(); state.Phase != declined && (invalid != nil || state.Options != options) {
		return j.decidedAlready()
	}
	return r.redirect(j.URL())
}

// decidedAlready answers a person whose question somebody has confirmed in another way, or in another tab.
func (j *job) decidedAlready() problem {
	options, how := j.view().Options, "It was confirmed"
	if options.By != "" {
		how += " by " + options.By
	}
	if options.To != "" {
		how += ", for the queue " + options.To
	}
	return problem{
		status: http.StatusConflict, Title: "This was decided already", Detail: sentence(how) + " Your choice has changed nothing.",
		URL: j.URL(), Label: "See what was done",
	}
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
