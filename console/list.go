package console

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"
)

const messagesPerPage = 50

// list is a page of the messages that match a filter.
type list struct {
	Filter filter
	// Invalid is what is wrong with the filter. No message is listed then.
	Invalid error
	// Group is the one that the filter names, if it has messages.
	Group *group
	// IsDetailed is set if the filter uses the fields that are otherwise folded away.
	IsDetailed  bool
	Suggestions map[string][]string
	// CutBodies counts the bodies that the search has read only the start of.
	CutBodies int
	Rows      []row
	Pager     pager
	// Elsewhere links to the same search in the other queues.
	Elsewhere []pair
}

type row struct {
	ID, MessageID, Error, Origin, Handler, Kind string
	Replays                                     int
	FailedAt                                    time.Time
}

func (c *Console) list(r *request) error {
	return c.showSnapshot(r, "list", c.newPage(r, "Messages"), func(s *snapshot, p *page) (int, error) {
		l := &list{Suggestions: s.suggestions}
		p.Content = l
		l.Filter, l.Invalid = parseFilter(r.Form)
		l.IsDetailed = slices.ContainsFunc(filterKeys, func(key string) bool { return key != "q" && key != "group" && l.Filter.Has(key) })
		if l.Invalid != nil {
			return http.StatusBadRequest, nil
		}
		if at := slices.IndexFunc(s.groups, func(t tally) bool { return t.ID == l.Filter.Get("group") }); at >= 0 {
			l.Group = s.groups[at].group
		}
		if l.Filter.Has("body") {
			l.CutBodies = s.cutBodies
		}
		for _, name := range c.otherQueues(r) {
			l.Elsewhere = append(l.Elsewhere, pair{name, l.Filter.link(name)})
		}
		return http.StatusOK, l.search(r, s)
	})
}

func (l *list) search(r *request, s *snapshot) error {
	found, err := l.Filter.apply(r.Context(), s)
	if err != nil {
		return err
	}
	l.Pager = paginate(r, "messages", len(found), messagesPerPage)
	// The tail of the queue comes first, since it is what failed last.
	for i := l.Pager.From; i <= l.Pager.To; i++ {
		e := found[len(found)-i]
		record, err := s.summaries.at(e.summary)
		if err != nil {
			return err
		}
		var m message
		m.readSummary(record)
		l.Rows = append(l.Rows, row{e.id, m.MessageID, m.Error, m.Origin, m.Handler, m.Kind, m.History.Count, m.LastFailedAt})
	}
	return nil
}

func (c *Console) otherQueues(r *request) []string {
	return slices.DeleteFunc(slices.Clone(c.config.Queues), func(name string) bool { return name == r.queue.name })
}

// link returns the URL of the list of what f matches in a queue.
func (f filter) link(queue string) string {
	query := url.Values{"queue": {queue}}
	maps.Copy(query, f.Values)
	return "messages?" + query.Encode()
}

// Time returns a time of the filter as a browser's field needs it.
func (f filter) Time(key string) string {
	if t, err := parseTime(f.Get(key)); err == nil && f.Has(key) {
		return t.UTC().Format(urlTime)
	}
	return ""
}
