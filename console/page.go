package console

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/errorqueue"
)

const (
	// versionHeader is how the script says which content it has, so that a poll repeats no search.
	versionHeader = "Console-Version"

	idlePoll = 2 * time.Second
	busyPoll = 300 * time.Millisecond
	// oldAge is when a snapshot is called old although the depth is the same: as many may have come as gone.
	oldAge = 10 * time.Minute
)

// page is what the layout shows around every page.
type page struct {
	Title string
	// Broker and Queue are empty on a page that anybody may see.
	Broker, Queue string
	// Name is the last part of the page's path, and Self its whole relative URL.
	Name, Self string
	// Search is the text in the search field.
	Search string
	May    permissions
	Status *status
	// Version changes when Content does. The script replaces the content only then.
	Version string
	// Unchanged means that the script has this version, and that Content is left out.
	Unchanged bool
	// Poll is the time until the script asks again, or zero for never.
	Poll time.Duration
	// Waits is set while a browser without the script should reload by itself.
	Waits bool
	// Content is nil until the queue has been read.
	Content any
}

type permissions struct{ Replay, Edit, Drop, Export, Pause, Resume, Limit, ParkProbe bool }

// IsReadOnly reports whether nothing may be changed.
func (p permissions) IsReadOnly() bool { return p == permissions{Export: p.Export} }

// Any reports whether anything may be done to several messages.
func (p permissions) Any() bool { return p.Replay || p.Drop || p.Export }

// status says how far a page can be trusted.
type status struct {
	queueState
	// Name is the queue's, and Back the URL of the page that shows it.
	Name, Back string
	// Unreachable is why the broker cannot be asked, if it cannot.
	Unreachable error
	// HasSnapshot is set if the fields below are.
	HasSnapshot bool
	ReadAt      time.Time
	IsOld       bool
	// Shown and LeftOut count the messages in the snapshot and those that did not fit.
	Shown, LeftOut int
	// Depth is how many the queue holds now, if IsStale says that this is not their sum.
	Depth   int
	IsStale bool
}

func (s status) IsMissing() bool { return errors.Is(s.Err, errorqueue.ErrNoQueue) }
func (s status) IsInUse() bool   { return errors.Is(s.Err, errorqueue.ErrBusy) }

// version changes with all that the search page says of a queue.
func (s status) version() string {
	// A retry that fails again changes nothing on the page.
	parts := []any{s.Scanning && s.Err == nil, s.Err, s.Unreachable != nil, s.IsStale, s.IsOld}
	if s.IsStale {
		parts = append(parts, s.Depth)
	}
	if s.HasSnapshot {
		parts = append(parts, s.snapshot.version)
	}
	if !s.WillRetry {
		parts = append(parts, s.LatestScan())
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, parts...)))
}

// newPage returns a page with no status.
func (c *Console) newPage(r *request, title string) page {
	may := func(action Action) bool { return c.config.Authorize(r.Request, action) }
	_, name := path.Split(r.URL.Path)
	return page{
		Title:  title,
		Broker: c.address.String(),
		Queue:  r.queue.name,
		Name:   name,
		Self:   name + "?" + r.URL.RawQuery,
		Search: strings.TrimSpace(r.Form.Get("q")),
		May:    permissions{may(Replay), may(Edit), may(Drop), may(Export), may(Pause), may(Resume), may(Limit), may(ParkProbe)},
	}
}

// showSnapshot renders a page whose content comes from the snapshot, or else says why there is none yet.
func (c *Console) showSnapshot(r *request, name string, p page, content func(*snapshot, *page) (status int, err error)) error {
	p.Status = c.view(r, r.queue, &p)
	code := http.StatusOK
	if s := p.Status.snapshot; s != nil {
		// What is said of a queue that was empty is no longer true once messages arrive.
		if p.Version = s.version; p.Status.IsStale && len(s.entries) == 0 {
			p.Version += "-stale"
		}
		if p.Unchanged = r.Header.Get(versionHeader) == p.Version; !p.Unchanged {
			var err error
			if code, err = content(s, &p); err != nil {
				return err
			}
		}
	}
	r.release()
	return render(r.w, code, name, p)
}

// view returns the status of a queue whose snapshot the page shows, and makes the page follow its reading.
func (c *Console) view(r *request, q *parkingQueue, p *page) *status {
	st := c.status(q.name, r.hold(q))
	st.Back, p.Poll = p.Self, cmp.Or(p.Poll, idlePoll)
	if st.Scanning && st.Err == nil {
		p.Poll = busyPoll
	}
	if !st.HasSnapshot && (st.Scanning && st.Err == nil || st.WillRetry && q == r.queue) {
		p.Waits = true
	}
	return st
}

func (c *Console) viewAll(r *request, p *page) []*status {
	statuses := make([]*status, len(c.queues))
	for i, q := range c.queues {
		statuses[i] = c.view(r, q, p)
	}
	return statuses
}

func (c *Console) status(queue string, state queueState) *status {
	st := &status{queueState: state, Name: queue}
	var now depth
	depths, countedAt := c.monitor.parked.get()
	for _, d := range depths {
		if d.Name == queue {
			now = d
		}
	}
	if now.isUnreachable() {
		st.Unreachable = now.Err
	}
	if s := state.snapshot; s != nil {
		st.HasSnapshot, st.ReadAt, st.IsOld = true, s.readAt, time.Since(s.readAt) > oldAge
		st.Shown, st.LeftOut, st.Depth = len(s.entries), s.leftOut, now.Ready
		isExact := (now.Err == nil || now.IsMissing()) && !now.Partial && countedAt.After(s.madeAt) && !state.isBusy()
		st.IsStale = isExact && now.Ready != s.depth()
	}
	return st
}

// pager is the position in a long list.
type pager struct {
	// From and To count from 1.
	From, To, Total int
	// Previous and Next are URLs, or empty.
	Previous, Next string
}

// paginate shows the last page for a number past the end, since a list shrinks as it is worked through.
func paginate(r *request, pageName string, total, size int) pager {
	last := max((total+size-1)/size, 1)
	number, _ := strconv.Atoi(r.Form.Get("page"))
	number = min(max(number, 1), last)
	linkTo := func(number int) string {
		if number < 1 || number > last {
			return ""
		}
		query := r.URL.Query()
		query.Set("page", strconv.Itoa(number))
		return pageName + "?" + query.Encode()
	}
	return pager{From: (number-1)*size + 1, To: min(number*size, total), Total: total, Previous: linkTo(number - 1), Next: linkTo(number + 1)}
}
