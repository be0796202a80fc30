package console

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spillway/spillway/errorqueue"
)

const (
	// maxBody is how much of a body is stored, searched and shown.
	maxBody = 1 << 20
	// maxLabel is how many characters of a group's error or queue are kept in memory.
	maxLabel = 300
	// maxSuggestions is how many values each field of the filter suggests.
	maxSuggestions = 50
)

// scanner builds a snapshot.
type scanner struct {
	config Config
	*store
	entries []entry
	groups  *grouper
	record  []byte
}

// scan reads the whole queue, and removes nothing.
func scan(ctx context.Context, queue *errorqueue.Queue, config Config) (_ *snapshot, err error) {
	s := &scanner{config: config, store: &store{readAt: time.Now(), suggestions: map[string][]string{}}, groups: newGrouper()}
	defer s.groups.finish()
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if s.summaries, err = newRecordFile(); err != nil {
		return nil, err
	}
	if s.details, err = newRecordFile(); err != nil {
		return nil, err
	}
	for msg, err := range queue.Messages(ctx, errorqueue.Selection{}) {
		if err != nil {
			return nil, err
		}
		if len(s.entries) == config.MaxMessages || s.summaries.size+s.details.size >= config.MaxBytes {
			s.leftOut++
		} else if err := s.add(msg); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(s.summaries.flush(), s.details.flush()); err != nil {
		return nil, err
	}
	return newSnapshot(s.store, s.entries), nil
}

func (s *scanner) add(original errorqueue.Message) (err error) {
	m := display(original, s.config)
	e := entry{id: original.ID, group: s.groups.add(m.Message), firstAt: cmp.Or(m.FirstFailedAt, m.LastFailedAt).Unix(), failedAt: m.LastFailedAt.Unix()}
	s.record = appendSummary(s.record[:0], m)
	if e.summary, err = s.summaries.append(s.record); err != nil {
		return err
	}
	s.record = appendDetails(s.record[:0], m)
	if e.details, err = s.details.append(s.record); err != nil {
		return err
	}
	s.entries = append(s.entries, e)
	s.noteCulprit(original)
	if m.IsCut() {
		s.cutBodies++
	}
	s.suggest("origin", m.Origin)
	s.suggest("handler", m.Handler)
	s.suggest("kind", m.Kind)
	return nil
}

func (s *scanner) suggest(field, value string) {
	known := s.suggestions[field]
	if at, found := slices.BinarySearch(known, value); !found && value != "" && len(value) <= maxLabel && len(known) < maxSuggestions {
		s.suggestions[field] = slices.Insert(known, at, value)
	}
}
