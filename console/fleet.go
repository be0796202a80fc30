package console

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/view"
	"github.com/spillway/spillway/internal/readable"
)

const (
	statusInterval = time.Second
	// maxReplicaRows is the most queues of single replicas that the fleet's page lists. A queue's own page lists all of its.
	maxReplicaRows = 200
	logPage        = 100
	maxLogEntries  = 5000
)

// fleetAccess is the console's way to the replicas and the log.
type fleetAccess struct {
	client *fleet.Client
	status polled[fleetStatus]
	orders givenOrders
	// redacts is set with Config.Display, which has no say over what a replica quotes of a message.
	redacts bool

	mu sync.Mutex
	// warnings are the client's since the last status.
	warnings []string
}

type fleetStatus struct {
	fleet.Status
	Err      error
	Warnings []string
}

func newFleetAccess(config Config, tasks *tasks) (f *fleetAccess, err error) {
	f = &fleetAccess{redacts: config.Display != nil}
	f.status = polled[fleetStatus]{tasks: tasks, interval: statusInterval, fetch: f.ask}
	f.client, err = fleet.New(fleet.Config{
		URL: config.URL, TLS: config.TLS, Credentials: config.Credentials, Timeout: config.Timeout, Prefix: config.Settings.Fleet.Prefix, Warn: f.warn,
	})
	return f, err
}

func (f *fleetAccess) warn(warning error) {
	const kept = 5
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.warnings) < kept && !slices.Contains(f.warnings, warning.Error()) {
		f.warnings = append(f.warnings, warning.Error())
	}
}

func (f *fleetAccess) ask(ctx context.Context) (s fleetStatus) {
	if s.Status, s.Err = f.client.Status(ctx); f.redacts {
		hideQuotes(s.Replicas)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	s.Warnings, f.warnings = f.warnings, nil
	return s
}

func hideQuotes(replicas []fleet.Replica) {
	const hidden = "(hidden)"
	for i, r := range replicas {
		if r.HealthError != "" {
			replicas[i].HealthError = "the reason is hidden here; spillway status shows it"
		}
		for _, q := range r.Queues {
			if q.Outage != nil {
				q.Outage.Probe, q.Outage.Error = hidden, hidden
			}
			if q.Oldest != nil {
				q.Oldest.Message = hidden
			}
		}
	}
}

// fleetPage is the replicas, or those of one queue.
type fleetPage struct {
	// Work is the one queue that is shown, or empty.
	Work string
	// Given is the order that the person has just given, or nil.
	Given *givenOrder
	// IsKnown is false until the replicas have been asked.
	IsKnown bool
	fleetStatus
	Notices []view.Notice
	Queues  []view.Queue
	// ListsQueues says whether each replica's queues are shown.
	ListsQueues bool
}

func (c *Console) showFleet(r *request) error {
	f := &fleetPage{Work: r.Form.Get("work"), Given: c.fleet.orders.find(r.Form.Get("given"))}
	status, askedAt := c.fleet.status.get()
	// A status from before an order would contradict the order's report.
	isOutdated := f.Given != nil && askedAt.Before(f.Given.endedAt)
	if f.fleetStatus, f.IsKnown = status, !askedAt.IsZero() && !isOutdated; f.Work != "" {
		f.Status = view.Only(f.Status, f.Work)
	}
	f.Notices, f.Queues = view.Notices(f.Status), view.Queues(f.Status)
	var rows int
	for _, replica := range f.Replicas {
		rows += len(replica.Queues)
	}
	f.ListsQueues = f.Work != "" || rows <= maxReplicaRows

	p := c.newPage(r, "Fleet")
	if p.Content, p.Poll, p.Waits = f, idlePoll, !f.IsKnown; !f.IsKnown {
		p.Poll = busyPoll
	}
	return render(r.w, http.StatusOK, "fleet", p)
}

// These serve the templates.

func (fleetPage) Health(r fleet.Replica) string  { return view.Health(r) }
func (fleetPage) Rate(perSecond float64) string  { return view.Rate(perSecond) }
func (fleetPage) Age(call *fleet.Call) string    { return view.Age(call) }
func (fleetPage) Remarks(q fleet.Queue) []string { return view.Remarks(q) }

// Tone is the class that colours a state.
func (fleetPage) Tone(state fleet.State) string {
	switch state {
	case fleet.Running:
		return "good"
	case fleet.Paused:
		return "warning"
	case fleet.Standby:
		return "info"
	}
	return "danger"
}

// actionLog is the newest entries of the fleet's log, the newest first.
type actionLog struct {
	Entries []fleet.Entry
	// More is the URL of a longer page, and IsCut is set if there are older entries.
	More  string
	IsCut bool
}

func (actionLog) Count(e fleet.Entry) string { return view.Count(e) }

func (c *Console) showLog(r *request) error {
	limit, _ := strconv.Atoi(r.Form.Get("limit"))
	limit = min(max(limit, logPage), maxLogEntries)
	entries, err := c.fleet.client.Log(r.Context(), limit+1)
	if err != nil {
		return problem{status: http.StatusBadGateway, Title: "The log cannot be read", Detail: sentence(err)}
	}
	slices.Reverse(entries)
	// These can quote a key or a header, and the hook that redacts those has no say over them.
	if c.config.Display != nil {
		for i := range entries {
			entries[i].Selection, entries[i].Error = "", ""
		}
	}
	log := actionLog{Entries: entries[:min(len(entries), limit)], IsCut: len(entries) > limit}
	if log.IsCut && limit < maxLogEntries {
		log.More = "log?limit=" + strconv.Itoa(4*limit)
	}
	p := c.newPage(r, "Log")
	p.Content = log
	return render(r.w, http.StatusOK, "log", p)
}

// record puts an action on messages that has ended into the fleet's log.
func (f *fleetAccess) record(ctx context.Context, e Event) error {
	if e.Action == Export || e.Done == 0 {
		return nil
	}
	entry := fleet.Entry{By: e.User, Action: string(e.Action), Queue: e.Queue, Selection: readable.Some(e.IDs), Count: e.Done}
	if e.To != "" {
		entry.Detail = "to " + e.To
	}
	if e.Err != nil {
		entry.Error = e.Err.Error()
	}
	return f.client.Record(ctx, entry)
}
