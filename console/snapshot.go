package console

import (
	"crypto/rand"
	"hash/fnv"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/spillway/spillway/errorqueue"
)

// store is what one scan has read.
type store struct {
	summaries, details *recordFile
	readAt             time.Time
	// leftOut counts the messages that did not fit, and cutBodies those with more than maxBody.
	leftOut, cutBodies int
	// suggestions holds values of the filter's fields, by the field's name.
	suggestions map[string][]string
	// culprits has, by ID, the messages that held their keys when they were parked.
	culprits map[string]errorqueue.Message
	// readers counts the requests that use the files.
	readers sync.WaitGroup
}

func (s *store) close() {
	s.readers.Wait()
	s.summaries.close()
	s.details.close()
}

// snapshot is the messages of a store that no action has removed since. It never changes.
type snapshot struct {
	*store
	version string
	madeAt  time.Time
	// entries are in the queue's order, and groups and origins have the largest first.
	entries []entry
	groups  []tally
	origins []originTally
}

// entry is all that a message takes up in memory.
type entry struct {
	id    string
	group *group
	// firstAt and failedAt are its first and last failure, in Unix seconds. Either may be noTime.
	firstAt, failedAt int64
	// summary and details are offsets in the files.
	summary, details int64
}

var noTime = time.Time{}.Unix()

func newSnapshot(store *store, entries []entry) *snapshot {
	groups := tallies(entries)
	return &snapshot{store: store, version: rand.Text(), madeAt: time.Now(), entries: entries, groups: groups, origins: byOrigin(groups)}
}

// depth is how many messages the queue holds, if nobody else has changed it.
func (s *snapshot) depth() int { return len(s.entries) + s.leftOut }

// partition picks one entry for each of ids. Messages that are alike share an ID, so an ID can be there twice.
func (s *snapshot) partition(ids []string) (picked, rest []entry) {
	wanted := make(map[string]int, len(ids))
	for _, id := range ids {
		wanted[id]++
	}
	rest = make([]entry, 0, max(len(s.entries)-len(ids), 0))
	for _, e := range s.entries {
		if wanted[e.id] > 0 {
			wanted[e.id]--
			picked = append(picked, e)
		} else {
			rest = append(rest, e)
		}
	}
	return picked, rest
}

func (s *snapshot) find(id string) (entry, bool) {
	at := slices.IndexFunc(s.entries, func(e entry) bool { return e.id == id })
	if at < 0 {
		return entry{}, false
	}
	return s.entries[at], true
}

// count is above 1 for exact duplicates.
func (s *snapshot) count(id string) (n int) {
	for _, e := range s.entries {
		if e.id == id {
			n++
		}
	}
	return n
}

// fingerprint tells one list of messages from another of the same length.
func fingerprint(entries []entry) string {
	hash := fnv.New64a()
	for _, e := range entries {
		_, _ = hash.Write([]byte(e.id)) // A hash takes every write.
	}
	return strconv.FormatUint(hash.Sum64(), 16)
}

func (s *snapshot) load(e entry) (m message, err error) {
	summary, err := s.summaries.at(e.summary)
	if err != nil {
		return m, err
	}
	details, err := s.details.at(e.details)
	if err != nil {
		return m, err
	}
	m.ID = e.id
	m.readHeaders(m.readSummary(summary), nil)
	m.readDetails(details)
	return m, nil
}

// discard waits for the readers, and deletes the files. A nil snapshot is left alone.
func (s *snapshot) discard() {
	if s != nil {
		s.close()
	}
}
