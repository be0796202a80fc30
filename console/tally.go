package console

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// span counts messages, and covers their failures. Its times are in Unix seconds, or noTime.
type span struct {
	Count       int
	first, last int64
}

func (s span) FirstFailedAt() time.Time { return time.Unix(s.first, 0).UTC() }
func (s span) LastFailedAt() time.Time  { return time.Unix(s.last, 0).UTC() }

func (s *span) add(other span) {
	if s.Count == 0 || s.first == noTime || other.first != noTime && other.first < s.first {
		s.first = other.first
	}
	if s.Count == 0 || other.last > s.last {
		s.last = other.last
	}
	s.Count += other.Count
}

// tally counts some messages of a group.
type tally struct {
	*group
	span
}

// tallies returns the largest group first.
func tallies(entries []entry) []tally {
	var all []tally
	places := map[*group]int{}
	for _, e := range entries {
		at, known := places[e.group]
		if !known {
			at, places[e.group] = len(all), len(all)
			all = append(all, tally{group: e.group})
		}
		all[at].add(span{1, e.firstAt, e.failedAt})
	}
	slices.SortFunc(all, func(a, b tally) int { return cmp.Or(b.Count-a.Count, strings.Compare(a.ID, b.ID)) })
	return all
}

// originTally counts the messages that failed in one queue.
type originTally struct {
	span
	Largest tally
}

// byOrigin takes groups with the largest first, and returns the largest origin first.
func byOrigin(groups []tally) []originTally {
	var all []originTally
	places := map[string]int{}
	for _, t := range groups {
		at, known := places[t.Origin]
		if !known {
			at, places[t.Origin] = len(all), len(all)
			all = append(all, originTally{Largest: t})
		}
		all[at].add(t.span)
	}
	slices.SortStableFunc(all, func(a, b originTally) int { return b.Count - a.Count })
	return all
}
