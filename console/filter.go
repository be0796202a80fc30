package console

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/errorqueue"
)

// filterKeys are the parameters of a URL that pick messages.
var filterKeys = []string{"group", "q", "body", "header", "origin", "handler", "kind", "after", "before"}

const (
	// urlTime is how a browser's field for a date and time writes one.
	urlTime = "2006-01-02T15:04:05"
	// maxHeaderFilters bounds the work that one URL can ask for.
	maxHeaderFilters = 8
)

// filter picks messages of a snapshot, by the rules of errorqueue.Selection.
type filter struct {
	// Values is the filter as it goes into a URL.
	url.Values
	// selection has the conditions on a message's summary, but for the search box.
	selection errorqueue.Selection
}

func parseFilter(query url.Values) (f filter, err error) {
	f.Values = url.Values{}
	for _, key := range filterKeys {
		for _, value := range query[key] {
			if value = strings.TrimSpace(value); value != "" {
				f.Add(key, value)
			}
		}
		// Obeying only one of two would select more than the link says.
		if len(f.Values[key]) > 1 && key != "header" {
			return f, fmt.Errorf("the filter %q is given twice", key)
		}
	}
	s := &f.selection
	s.Origin, s.Handler, s.Kind = f.Get("origin"), f.Get("handler"), f.Get("kind")
	if s.Headers, err = parseHeaders(f.Values["header"]); err != nil {
		return f, err
	}
	if s.FailedBefore, err = parseTime(f.Get("before")); err != nil {
		return f, err
	}
	if s.FailedAfter, err = parseTime(f.Get("after")); f.Has("after") {
		// With the start included, the chart's bars leave no message between them.
		s.FailedAfter = s.FailedAfter.Add(-time.Nanosecond)
	}
	return f, err
}

func parseHeaders(conditions []string) (map[string]string, error) {
	if len(conditions) > maxHeaderFilters {
		return nil, fmt.Errorf("a filter can name up to %d headers", maxHeaderFilters)
	}
	headers := map[string]string{}
	for _, condition := range conditions {
		name, value, hasValue := strings.Cut(condition, "=")
		name = strings.TrimSpace(name)
		if _, twice := headers[name]; twice || name == "" {
			return nil, fmt.Errorf("%.80q cannot filter headers: write name=value, and each name once", condition)
		}
		if headers[name] = strings.TrimSpace(value); !hasValue {
			headers[name] = "*"
		}
	}
	return headers, nil
}

func parseTime(value string) (time.Time, error) {
	if value == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{urlTime, "2006-01-02T15:04", time.RFC3339, time.DateTime, time.DateOnly} {
		if t, err := time.Parse(layout, value); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.80q is not a time such as 2026-03-01T12:00, in UTC", value)
}

// apply returns the entries that match, in the queue's order. The caller must not change them.
func (f filter) apply(ctx context.Context, s *snapshot) (entries []entry, err error) {
	entries = s.entries
	conditions := len(f.Values)
	if id := f.Get("group"); id != "" {
		entries = slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return e.group.ID != id })
		conditions--
	}
	if f.Has("body") {
		conditions--
	}
	if conditions > 0 {
		if entries, err = f.searchSummaries(ctx, s, entries); err != nil {
			return nil, err
		}
	}
	if f.Has("body") {
		return f.searchBodies(ctx, s, entries)
	}
	return entries, nil
}

func (f filter) searchSummaries(ctx context.Context, s *snapshot, entries []entry) (found []entry, err error) {
	meetsConditions, err := f.selection.Matcher()
	if err != nil {
		return nil, err
	}
	q := f.Get("q")
	hasError, err := errorqueue.Selection{Match: q}.Matcher()
	if err != nil {
		return nil, err
	}
	var m message
	reader := s.summaries.reader()
	for _, e := range entries {
		record, err := reader.skipTo(e.summary)
		if err != nil {
			return nil, err
		}
		if headers := m.readSummary(record); f.Has("header") {
			m.readHeaders(headers, f.selection.Headers)
		}
		if meetsConditions(m.Message) && (q == "" || q == e.id || q == m.MessageID || q == m.TraceID || hasError(m.Message)) {
			found = append(found, e)
		}
	}
	return found, ctx.Err()
}

func (f filter) searchBodies(ctx context.Context, s *snapshot, entries []entry) (found []entry, err error) {
	hasBody, err := errorqueue.Selection{Body: f.Get("body")}.Matcher()
	if err != nil {
		return nil, err
	}
	var msg errorqueue.Message
	reader := s.details.reader()
	for _, e := range entries {
		record, err := reader.skipTo(e.details)
		if err != nil {
			return nil, err
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if msg.Delivery.Body = bodyOf(record); hasBody(msg) {
			found = append(found, e)
		}
	}
	return found, nil
}
