package console

import (
	"net/http"
	"slices"
	"time"
)

const (
	groupsPerPage = 20
	maxOrigins    = 8
)

// overview is the first page.
type overview struct {
	Parked []tile
	// Waiting is nil until the broker has answered.
	Waiting *waitDepths
	doctorView
	// Origins covers every parking queue but those in Unread.
	Origins     []originRow
	MoreOrigins int
	Unread      []string
	// Changed names the parking queues that no longer hold what was read.
	Changed []string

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

// originRow is a queue that messages failed in. Its Largest group is parked in LargestIn.
type originRow struct {
	originTally
	LargestIn string
	Parked    []share
}

// share is the part of an origin's messages that one parking queue holds.
type share struct {
	Queue string
	Count int
}

func (o *overview) sumOrigins(statuses []*status) {
	places := map[string]int{}
	for _, st := range statuses {
		if !st.HasSnapshot {
			if !st.IsMissing() {
				o.Unread = append(o.Unread, st.Name)
			}
			continue
		}
		if st.IsStale {
			o.Changed = append(o.Changed, st.Name)
		}
		for _, origin := range st.snapshot.origins {
			at, known := places[origin.Largest.Origin]
			if !known {
				at, places[origin.Largest.Origin] = len(o.Origins), len(o.Origins)
				o.Origins = append(o.Origins, originRow{})
			}
			sum := &o.Origins[at]
			sum.add(origin.span)
			sum.Parked = append(sum.Parked, share{st.Name, origin.Count})
			if origin.Largest.Count > sum.Largest.Count {
				sum.Largest, sum.LargestIn = origin.Largest, st.Name
			}
		}
	}
	slices.SortStableFunc(o.Origins, func(a, b originRow) int { return b.Count - a.Count })
	o.MoreOrigins = max(len(o.Origins)-maxOrigins, 0)
	o.Origins = o.Origins[:len(o.Origins)-o.MoreOrigins]
}

type groupRow struct {
	tally
	// Series is the group's colour in the chart.
	Series int
}

func (c *Console) overview(r *request) error {
	o := &overview{doctorView: c.viewDoctor()}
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
	if !o.HasDoctor || o.Checkup != nil || len(c.config.WaitQueues) > 0 {
		o.Waiting = ifKnown(c.monitor.waiting.get())
	}

	p := c.newPage(r, "Failed messages")
	p.Content, p.Waits = o, countedAt.IsZero()
	o.sumOrigins(c.viewAll(r, &p))
	return c.showSnapshot(r, "overview", p, func(s *snapshot, _ *page) (int, error) {
		o.Total, o.Chart = len(s.entries), newChart(s, s.entries, filter{}, r.queue.name)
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
