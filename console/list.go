package console

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/readable"
)

const (
	messagesPerPage = 50
	// fewestCharted is how many messages a list needs for a chart.
	fewestCharted = 10
)

// list is a page of the messages that match a filter.
type list struct {
	Filter filter
	// Invalid is what is wrong with the filter. No message is listed then.
	Invalid error
	// Group is the one that the filter names, if it has messages.
	Group       *group
	Conditions  []condition
	Suggestions map[string][]string
	// CutBodies counts the bodies that the search has read only the start of.
	CutBodies int
	Chart     *chart
	Rows      []row
	Pager     pager
	// Fingerprint is that of all that match, on any page.
	Fingerprint string
}

// condition is a part of a filter, with the URL of the list without that part.
type condition struct{ Text, Without string }

type row struct {
	ID, MessageID, Error, Origin, Kind string
	URL                                string
	Replays                            int
	FailedAt                           time.Time
	// Twins counts the other messages that have this ID.
	Twins int
	// Hit is what the search has found.
	Hit readable.Hit
}

func (c *Console) list(r *request) error {
	return c.showSnapshot(r, "list", c.newPage(r, "Messages"), func(s *snapshot, p *page) (int, error) {
		l := &list{Suggestions: s.suggestions}
		p.Content = l
		l.Filter, l.Invalid = parseFilter(r.Form)
		l.Conditions = l.Filter.conditions(r.queue.name)
		if l.Invalid != nil {
			return http.StatusBadRequest, nil
		}
		if at := slices.IndexFunc(s.groups, func(t tally) bool { return t.ID == l.Filter.Get("group") }); at >= 0 {
			l.Group = s.groups[at].group
		}
		if l.Filter.readsBodies() {
			l.CutBodies = s.cutBodies
		}
		found, err := l.Filter.apply(r.Context(), s)
		if err != nil {
			return 0, err
		}
		if len(found) >= fewestCharted {
			l.Chart = newChart(s, found, l.Filter, r.queue.name)
		}
		l.Pager, l.Fingerprint = paginate(r, "messages", len(found), messagesPerPage), fingerprint(found)
		l.Rows, err = s.rows(r.queue.name, found[len(found)-l.Pager.To:len(found)-l.Pager.From+1], l.Filter.Get("q"))
		return http.StatusOK, err
	})
}

// rows puts the last of the entries first, since the tail of the queue is what failed last.
func (s *snapshot) rows(queue string, entries []entry, search string) (rows []row, err error) {
	query := readable.NewQuery(search)
	for _, e := range slices.Backward(entries) {
		record, err := s.summaries.at(e.summary)
		if err != nil {
			return nil, err
		}
		var m message
		m.readSummary(record)
		shown := row{
			ID: e.id, MessageID: m.MessageID, Error: m.Error, Origin: m.Origin, Kind: m.Kind, URL: link("message", queue, "id", e.id),
			Replays: m.History.Count, FailedAt: m.LastFailedAt, Twins: s.count(e.id) - 1,
		}
		if search != "" {
			if record, err = s.details.at(e.details); err != nil {
				return nil, err
			}
			shown.Hit = hitInDetails(query, record)
		}
		rows = append(rows, shown)
	}
	return rows, nil
}

// conditions spells the filter out, so that none of it hides in a folded form.
func (f filter) conditions(queue string) (all []condition) {
	labels := map[string]string{
		"q": "contains", "body": "body contains", "header": "header", "origin": "failed in",
		"handler": "handler", "kind": "kind", "after": "from", "before": "before",
	}
	for _, key := range filterKeys {
		text := labels[key] + " " + strings.Join(f.Values[key], ", ")
		if key == "group" {
			text = "this group"
		}
		if f.Has(key) {
			all = append(all, condition{text, f.link(queue, key, "")})
		}
	}
	return all
}
