package errorqueue

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

var (
	// ErrNoSelection means that Replay or Drop was given the zero Selection.
	ErrNoSelection = errors.New("no messages are selected")
	// ErrNoMessage means that an ID in the Selection names no message. The rest of the operation was carried out.
	ErrNoMessage = errors.New("no such message")
)

// Selection picks the messages that meet all of its conditions.
// The zero Selection picks every message for looking, and is refused by Replay and Drop.
type Selection struct {
	// IDs picks messages by their ID or their MessageID.
	IDs []string
	// Match picks errors that contain this text, in upper or lower case.
	// A * stands for any text, so the Error of a Group matches its messages.
	Match string
	// Origin picks messages that failed in this queue.
	Origin string
	// FailedBefore and FailedAfter pick by the time of the last failure.
	// Neither picks a message that records no such time.
	FailedBefore, FailedAfter time.Time
	// Limit, if above zero, picks no more than this many, from the head of the queue.
	Limit int
	// All tells Replay and Drop that having no other condition is intended.
	All bool
}

func (s Selection) requireExplicit() error {
	if s.All || len(s.IDs) > 0 || s.Match != "" || s.Origin != "" || s.Limit != 0 ||
		!s.FailedBefore.IsZero() || !s.FailedAfter.IsZero() {
		return nil
	}
	return ErrNoSelection
}

// selector applies a Selection during one pass.
type selector struct {
	Selection
	fragments []string
	found     map[string]bool
	taken     int
}

func newSelector(selection Selection) (*selector, error) {
	if selection.Limit < 0 {
		return nil, fmt.Errorf("the limit is %d, and must not be negative", selection.Limit)
	}
	if slices.Contains(selection.IDs, "") {
		return nil, errors.New("an ID is empty")
	}
	s := &selector{
		Selection: selection,
		fragments: strings.Split(strings.ToLower(selection.Match), wildcard),
		found:     make(map[string]bool, len(selection.IDs)),
	}
	for _, id := range selection.IDs {
		s.found[id] = false
	}
	return s, nil
}

func (s *selector) takes(msg Message) bool {
	takes := s.matchesID(msg) && s.matchesError(msg.Error) && s.matchesTime(msg.LastFailedAt) &&
		(s.Origin == "" || s.Origin == msg.Origin)
	if takes {
		s.taken++
	}
	return takes
}

func (s *selector) full() bool { return s.Limit > 0 && s.taken == s.Limit }

func (s *selector) matchesID(msg Message) bool {
	matches := len(s.IDs) == 0
	for _, id := range []string{msg.ID, msg.MessageID} {
		if _, wanted := s.found[id]; wanted {
			s.found[id], matches = true, true
		}
	}
	return matches
}

func (s *selector) matchesError(text string) bool {
	rest := strings.ToLower(text)
	for _, fragment := range s.fragments {
		var found bool
		if _, rest, found = strings.Cut(rest, fragment); !found {
			return false
		}
	}
	return true
}

func (s *selector) matchesTime(failedAt time.Time) bool {
	if failedAt.IsZero() {
		return s.FailedBefore.IsZero() && s.FailedAfter.IsZero()
	}
	return (s.FailedBefore.IsZero() || failedAt.Before(s.FailedBefore)) && failedAt.After(s.FailedAfter)
}

func (s *selector) missing() error {
	const named = 5
	missing := slices.DeleteFunc(slices.Clone(s.IDs), func(id string) bool { return s.found[id] })
	switch {
	case len(missing) == 0 || s.full():
		return nil
	case len(missing) > named:
		return fmt.Errorf("%w: %s and %d more", ErrNoMessage, strings.Join(missing[:named], ", "), len(missing)-named)
	}
	return fmt.Errorf("%w: %s", ErrNoMessage, strings.Join(missing, ", "))
}
