package console

import (
	"net/http"
	"slices"
	"time"

	"github.com/spillway/spillway/doctor"
)

const (
	groupsPerPage = 20
	maxFindings   = 8
)

// overview is the first page.
type overview struct {
	Parked []tile
	// Waiting and Checkup are nil until the broker has answered.
	Waiting *waitDepths
	Checkup *checkup
	// HasDoctor is set if there is a management URL.
	HasDoctor bool

	// The rest is set once the queue has been read.
	Total  int
	Groups []groupRow
	Pager  pager
	Chart  *chart
}

type tile struct {
	depth
	IsCounted bool
	Role      string
}

type groupRow struct {
	tally
	// Series is the group's colour in the chart.
	Series int
}

func (c *Console) overview(r *request) error {
	o := &overview{HasDoctor: c.config.ManagementURL != ""}
	depths, countedAt := c.monitor.parked.get()
	for i, q := range c.queues {
		t := tile{depth: depth{Name: q.name}, Role: "Error queue"}
		if t.Ready, t.IsCounted = q.depthSeenSince(countedAt); !t.IsCounted && !countedAt.IsZero() {
			t.depth, t.IsCounted = depths[i], true
		}
		if q.name == c.config.Settings.Topology.DeadLetter.Queue {
			t.Role = "Dead-letter queue"
		}
		o.Parked = append(o.Parked, t)
	}
	if o.HasDoctor {
		o.Checkup = ifKnown(c.monitor.checkup.get())
	}
	if !o.HasDoctor || o.Checkup != nil || len(c.config.WaitQueues) > 0 {
		o.Waiting = ifKnown(c.monitor.waiting.get())
	}

	p := c.newPage(r, "Failed messages")
	p.Content, p.Waits = o, countedAt.IsZero()
	return c.showSnapshot(r, "overview", p, func(s *snapshot, _ *page) (int, error) {
		o.Total, o.Chart = len(s.entries), newChart(s, r.queue.name)
		o.Pager = paginate(r, "./", len(s.groups), groupsPerPage)
		for rank := o.Pager.From - 1; rank < o.Pager.To; rank++ {
			o.Groups = append(o.Groups, groupRow{s.groups[rank], min(rank, otherSeries)})
		}
		return http.StatusOK, nil
	})
}

func ifKnown[T any](value T, askedAt time.Time) *T {
	if askedAt.IsZero() {
		return nil
	}
	return &value
}

// Total is how many messages are known to wait.
func (w waitDepths) Total() (total int) {
	for _, d := range w.Queues {
		total += d.Ready
	}
	return total
}

// IsPartial reports whether some queue is not in the Total.
func (w waitDepths) IsPartial() bool {
	return w.LeftOut > 0 || slices.ContainsFunc(w.Queues, func(d depth) bool { return d.Err != nil && !d.IsMissing() })
}

// Gravest returns as many findings as the page has room for.
func (c checkup) Gravest() []doctor.Finding { return c.Findings[:min(len(c.Findings), maxFindings)] }
