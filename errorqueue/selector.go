package errorqueue

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/spillway/spillway/codec"
)

// selector applies a Selection during one pass, and keeps track of what it has picked.
type selector struct {
	*conditions
	// found counts the messages met under each ID that the Selection names.
	found map[string]int
	taken int
}

func newSelector(selection Selection, codecs *codec.Set) (*selector, error) {
	c, err := newConditions(selection, codecs)
	return &selector{conditions: c, found: map[string]int{}}, err
}

func (s *selector) takes(msg Message) bool {
	if s.ids[msg.ID] > 0 || s.exactly[msg.ID] > 0 {
		s.found[msg.ID]++
	}
	if s.ids[msg.MessageID] > 0 {
		s.found[msg.MessageID]++
	}
	if len(s.IDs) > 0 {
		if id := msg.routelessID(); s.ids[id] > 0 {
			s.found[id]++
		}
	}
	takes := s.matches(msg) && (s.Exactly == nil || s.found[msg.ID] <= s.exactly[msg.ID])
	if takes {
		s.taken++
	}
	return takes
}

func (s *selector) full() bool {
	return s.Limit > 0 && s.taken == s.Limit || s.Exactly != nil && s.taken == len(s.Exactly)
}

// missing returns the IDs that a whole pass did not meet.
func (s *selector) missing() (ids []string) {
	if s.full() {
		return nil
	}
	for _, id := range s.IDs {
		if s.found[id] == 0 {
			ids = append(ids, id)
		}
	}
	found := maps.Clone(s.found)
	for _, id := range s.Exactly {
		if found[id]--; found[id] < 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

// missingIDs is the error for IDs that named no message.
type missingIDs []string

func missingError(ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	return missingIDs(ids)
}

func (ids missingIDs) Error() string {
	const named = 5
	if len(ids) > named {
		return fmt.Sprintf("%s: %s and %d more", ErrNoMessage, strings.Join(ids[:named], ", "), len(ids)-named)
	}
	return fmt.Sprintf("%s: %s", ErrNoMessage, strings.Join(ids, ", "))
}

func (missingIDs) Unwrap() error { return ErrNoMessage }

// MissingIDs returns the IDs that an operation's error says named no message.
func MissingIDs(err error) []string {
	var ids missingIDs
	errors.As(err, &ids)
	return ids
}
