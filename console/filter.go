package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/readable"
)

// filterKeys are the parameters of a URL that pick messages.
var filterKeys = []string{"group", "q", "body", "header", "origin", "handler", "kind", "after", "before"}

const (
	// urlTime is how a browser's field for a date and time writes one.
	urlTime = "2006-01-02T15:04:05"
	// maxHeaderFilters bounds the work that one URL can ask for.
	maxHeaderFilters = 8
)

// filter picks messages of a snapshot, by the rules of errorqueue.Selection. Its body is a Search in the body alone.
type filter struct {
	// Values is the filter as it goes into a URL.
	url.Values
	// selection has the conditions on a message's summary, which are all but group, q and body.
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
	if err == nil && f.Has("after") && f.Has("before") && !s.FailedAfter.Add(time.Nanosecond).Before(s.FailedBefore) {
		err = errors.New("the range of time ends before it starts")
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
	if id := f.Get("group"); id != "" {
		entries = slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return e.group.ID != id })
	}
	if slices.ContainsFunc([]string{"header", "origin", "handler", "kind", "after", "before"}, f.Has) {
		if entries, err = f.searchSummaries(ctx, s, entries); err != nil {
			return nil, err
		}
	}
	if f.readsBodies() {
		return f.searchDetails(ctx, s, entries)
	}
	return entries, nil
}

func (f filter) readsBodies() bool { return f.Has("q") || f.Has("body") }

func (f filter) searchSummaries(ctx context.Context, s *snapshot, entries []entry) (found []entry, err error) {
	meetsConditions, err := f.selection.Matcher()
	if err != nil {
		return nil, err
	}
	var m message
	reader := s.summaries.reader()
	for _, e := range entries {
		record, err := reader.at(e.summary)
		if err != nil {
			return nil, err
		}
		if headers := m.readSummary(record); f.Has("header") {
			m.readHeaders(headers, f.selection.Headers)
		}
		if meetsConditions(m.Message) {
			found = append(found, e)
		}
	}
	return found, ctx.Err()
}

// searchDetails gives each of a few cores a part of the entries.
func (f filter) searchDetails(ctx context.Context, s *snapshot, entries []entry) ([]entry, error) {
	const maxCores = 4
	found := make([][]entry, min(runtime.GOMAXPROCS(0), maxCores))
	var searching errgroup.Group
	for i := range found {
		searching.Go(func() (err error) {
			found[i], err = f.searchPart(ctx, s, entries[i*len(entries)/len(found):(i+1)*len(entries)/len(found)])
			return err
		})
	}
	err := searching.Wait()
	return slices.Concat(found...), err
}

func (f filter) searchPart(ctx context.Context, s *snapshot, entries []entry) (found []entry, err error) {
	anywhere, inBody := readable.NewQuery(f.Get("q")), readable.NewQuery(f.Get("body"))
	reader := s.details.reader()
	for _, e := range entries {
		record, err := reader.at(e.details)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if (!f.Has("body") || inBody.Matches(bodyOf(record))) && (!f.Has("q") || detailsMatch(anywhere, record)) {
			found = append(found, e)
		}
	}
	return found, nil
}

// link returns the URL of the list of what f matches in a queue. Changes are names and values by turns.
func (f filter) link(queue string, changes ...string) string {
	query := url.Values{"queue": {queue}}
	maps.Copy(query, f.Values)
	for change := range slices.Chunk(changes, 2) {
		if query.Set(change[0], change[1]); change[1] == "" {
			query.Del(change[0])
		}
	}
	return "messages?" + query.Encode()
}

// between is link for the part of a range of time that f covers too.
func (f filter) between(queue string, from, to time.Time) string {
	after, before := f.Get("after"), f.Get("before")
	if from.After(f.selection.FailedAfter) {
		after = from.Format(urlTime)
	}
	if before == "" || to.Before(f.selection.FailedBefore) {
		before = to.Format(urlTime)
	}
	return f.link(queue, "after", after, "before", before)
}

// Time returns a time of the filter as a browser's field needs it.
func (f filter) Time(key string) string {
	if t, err := parseTime(f.Get(key)); err == nil && f.Has(key) {
		return t.UTC().Format(urlTime)
	}
	return ""
}
