package console

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const (
	// A question names up to namedMessages, and else lists up to reviewedGroups.
	namedMessages  = 10
	reviewedGroups = 8
	// surveyedOrigins is how many destinations a question looks at.
	surveyedOrigins = 20
	surveyTime      = 2 * time.Second
)

var (
	errNotRead = problem{status: http.StatusConflict, Title: "The queue has to be read first",
		Detail: "Nothing has been changed. The overview shows how far the reading has come, or what keeps it from starting."}
	errGone = problem{status: http.StatusConflict, Title: "These messages are no longer here",
		Detail: "They have been replayed or dropped. This request has changed nothing."}
)

// review is what a person is told before an action.
type review struct {
	Count int
	// IsAll means that nothing was ticked.
	IsAll bool
	// Expected is how many the person had picked, if these are not exactly those.
	Expected int
	// Either Named or Groups is set.
	Named      []row
	Groups     []tally
	MoreGroups int
	// NoOrigin counts the messages that do not say where they failed.
	NoOrigin int
	// Missing and Unread name the origins that do not exist, and those with no consumer.
	Missing, Unread []string
	// Releases has the held keys that a drop lets go on.
	Releases heldKeys
	// Warnings are those of the last look at the queue, since the action is one more.
	Warnings []string
	// ReadAt is when the messages were read.
	ReadAt time.Time
}

// newJob takes entries of the request's snapshot.
func newJob(r *request, action Action, entries []entry, back string) (_ *job, err error) {
	j := &job{
		ID: rand.Text(), Action: action, queue: r.queue, back: back,
		ids: make([]string, len(entries)), state: jobState{Phase: proposed}, usedAt: time.Now(),
		review: review{Count: len(entries), Warnings: r.state.Warnings, ReadAt: r.state.snapshot.readAt},
	}
	for i, e := range entries {
		j.ids[i] = e.id
	}
	groups := tallies(entries)
	if len(entries) <= namedMessages {
		j.review.Named, err = r.state.snapshot.rows(r.queue.name, entries, "")
	} else {
		listed := min(len(groups), reviewedGroups)
		j.review.Groups, j.review.MoreGroups = slices.Clone(groups[:listed]), len(groups)-listed
	}
	culprits := r.state.snapshot.culpritsAmong(r.queue.name, entries)
	r.release()
	if action == Drop {
		j.review.Releases = r.queue.keysHeldBy(r.Context(), culprits)
	}
	if action == Replay || action == Edit {
		j.review.survey(r, groups)
	}
	return j, err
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

// propose fixes the messages of an action, and leads to the question.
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

	var j *job
	switch ticked := r.PostForm["id"]; {
	case r.job != nil:
		if j, err = proposeNamed(r, action, r.job.sequel(action), r.job.back); err == nil {
			j.state.Options = r.job.view().Options
		}
	case len(ticked) > 0:
		j, err = proposeNamed(r, action, ticked, f.link(r.queue.name))
	default:
		j, err = proposeMatching(r, action, f)
	}
	if err != nil {
		return err
	}
	c.jobs.add(j)
	return r.redirect(j.URL())
}

func proposeNamed(r *request, action Action, ids []string, back string) (*job, error) {
	entries, _ := r.state.snapshot.partition(ids)
	if len(entries) == 0 {
		return nil, errGone
	}
	j, err := newJob(r, action, entries, back)
	if len(entries) != len(ids) {
		j.review.Expected = len(ids)
	}
	return j, err
}

func proposeMatching(r *request, action Action, f filter) (*job, error) {
	expected, err := strconv.Atoi(r.PostForm.Get("matching"))
	if err != nil {
		return nil, badRequest(errors.New("the form selects no messages"))
	}
	entries, err := f.apply(r.Context(), r.state.snapshot)
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		return nil, errGone
	}
	j, err := newJob(r, action, entries, f.link(r.queue.name))
	j.review.IsAll = true
	if listed := r.PostForm.Get("listed"); expected != len(entries) || listed != "" && listed != fingerprint(entries) {
		j.review.Expected = expected
	}
	return j, err
}

// doubts is what has happened, by the time that a question is shown, to the messages or around them.
type doubts struct {
	// Gone counts those of the messages that the console no longer has.
	Gone int
	// IsStale means that the queue now holds Depth messages, which is not what the console knows of.
	IsStale bool
	Depth   int
	// Export is the one that holds most of the messages of a drop, if any holds some, and Exported is how many.
	Export   *export
	Exported int
}

func (c *Console) doubtsAbout(r *request) (d doubts) {
	j := r.job
	if j.Action == Drop && c.config.Authorize(r.Request, Export) {
		for _, e := range c.jobs.exports() {
			if held := len(j.ids) - len(without(j.ids, e.ids)); e.Queue == j.queue.name && held > d.Exported {
				d.Export, d.Exported = &e, held
			}
		}
	}
	// Only memory is read, so the snapshot need not be kept.
	state, release := j.queue.view()
	release()
	if state.snapshot == nil {
		return d
	}
	still, _ := state.snapshot.partition(j.ids)
	d.Gone = len(j.ids) - len(still)
	if !state.isBusy() {
		ctx, cancel := context.WithTimeout(r.Context(), surveyTime)
		defer cancel()
		now := j.queue.count(ctx, j.queue.name)
		d.IsStale, d.Depth = now.Err == nil && !now.Partial && now.Ready != state.snapshot.depth(), now.Ready
	}
	return d
}

// without takes one of ids away for each of the others, since exact duplicates share an ID.
func without(ids, others []string) []string {
	counts := make(map[string]int, len(others))
	for _, id := range others {
		counts[id]++
	}
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		if counts[id] == 0 {
			return false
		}
		counts[id]--
		return true
	})
}
