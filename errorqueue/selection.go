package errorqueue

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/codec"
	"github.com/spillway/spillway/internal/wire"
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
	// IDs picks every message whose ID or MessageID is among these.
	IDs []string
	// Exactly picks one message for each entry, by its ID alone, so a duplicate that is not listed twice stays.
	// Use it to act on what a person was shown, however many that is. If it is empty but not nil, it picks nothing.
	Exactly []string
	// Match picks errors that contain this text, in upper or lower case.
	// A * stands for any text, so the Error of a Group matches its messages.
	Match string
	// Body picks bodies that contain this text, as they are or decoded, by the rules of Match.
	Body string
	// Search picks messages that have this text in their decoded body, or in one of their Texts. Beside the rules of Match,
	// it ignores the white space that indenting JSON adds, and finds a letter that JSON has escaped.
	Search string
	// Headers picks messages that have each of these headers, with that whole value, in that case.
	// A * stands for any text. Numbers are compared in decimal, times in RFC 3339, and tables and arrays as JSON.
	Headers map[string]string
	// Origin, Handler and Kind pick messages whose field of that name is equal.
	Origin, Handler, Kind string
	// FailedBefore and FailedAfter pick by the time of the last failure.
	// Neither picks a message that records no such time.
	FailedBefore, FailedAfter time.Time
	// Limit, if above zero, picks no more than this many, from the head of the queue.
	Limit int
	// All tells Replay and Drop that having no other condition is intended.
	All bool
}

// Matcher returns a function that reports whether a message that has been read already meets the conditions.
// It judges each message alone, so it does not apply Limit, nor count the entries of Exactly.
// It decodes a body by what the message declares. The function is safe for concurrent use.
func (s Selection) Matcher() (func(Message) bool, error) {
	c, err := newConditions(s, nil)
	if err != nil {
		return nil, err
	}
	return c.matches, nil
}

func (s Selection) requireExplicit() error {
	if s.All || s.namesMessages() || s.Match != "" || s.Body != "" || s.Search != "" || len(s.Headers) > 0 ||
		s.Origin != "" || s.Handler != "" || s.Kind != "" ||
		s.Limit != 0 || !s.FailedBefore.IsZero() || !s.FailedAfter.IsZero() {
		return nil
	}
	return ErrNoSelection
}

func (s Selection) namesMessages() bool { return len(s.IDs) > 0 || s.Exactly != nil }

// conditions is a Selection that is prepared for many messages.
type conditions struct {
	Selection
	ids, exactly map[string]int
	err, body    pattern
	headers      map[string]pattern
	codecs       *codec.Set
}

func newConditions(s Selection, codecs *codec.Set) (*conditions, error) {
	if s.Limit < 0 {
		return nil, fmt.Errorf("the limit is %d, and must not be negative", s.Limit)
	}
	if slices.Contains(s.IDs, "") || slices.Contains(s.Exactly, "") {
		return nil, errors.New("an ID is empty")
	}
	c := &conditions{
		Selection: s,
		codecs:    codecs,
		ids:       countEach(s.IDs),
		exactly:   countEach(s.Exactly),
		err:       newPattern(wildcard + strings.ToLower(s.Match) + wildcard),
		body:      newPattern(wildcard + strings.ToLower(s.Body) + wildcard),
		headers:   make(map[string]pattern, len(s.Headers)),
	}
	for name, value := range s.Headers {
		c.headers[name] = newPattern(value)
	}
	return c, nil
}

func countEach(ids []string) map[string]int {
	counts := make(map[string]int, len(ids))
	for _, id := range ids {
		counts[id]++
	}
	return counts
}

func (c *conditions) matches(msg Message) bool {
	return (len(c.IDs) == 0 || c.ids[msg.ID] > 0 || c.ids[msg.MessageID] > 0 || c.ids[msg.routelessID()] > 0) &&
		(c.Exactly == nil || c.exactly[msg.ID] > 0) &&
		(c.Origin == "" || c.Origin == msg.Origin) &&
		(c.Handler == "" || c.Handler == msg.Handler) &&
		(c.Kind == "" || c.Kind == msg.Kind) &&
		c.matchesTime(msg.LastFailedAt) &&
		c.matchesHeaders(msg) &&
		(c.Match == "" || c.err.matches(strings.ToLower(msg.Error))) &&
		(c.Body == "" || c.matchesBody(msg)) &&
		(c.Search == "" || c.search(msg))
}

func (c *conditions) matchesBody(msg Message) bool {
	if c.body.matches(strings.ToLower(string(msg.Delivery.Body))) {
		return true
	}
	decoded := c.codecs.Decode(msg.Delivery)
	return len(decoded.Steps) > 0 && c.body.matches(strings.ToLower(string(decoded.Text)))
}

func (c *conditions) matchesTime(failedAt time.Time) bool {
	if failedAt.IsZero() {
		return c.FailedBefore.IsZero() && c.FailedAfter.IsZero()
	}
	return (c.FailedBefore.IsZero() || failedAt.Before(c.FailedBefore)) && failedAt.After(c.FailedAfter)
}

func (c *conditions) matchesHeaders(msg Message) bool {
	for name, wanted := range c.headers {
		if value, has := msg.Delivery.Headers[name]; !has || !wanted.matches(wire.Text(value)) {
			return false
		}
	}
	return true
}

// pattern is the literal parts of a text with wildcards.
type pattern []string

func newPattern(text string) pattern { return strings.Split(text, wildcard) }

func (p pattern) matches(text string) bool {
	if len(p) == 1 {
		return text == p[0]
	}
	rest, found := strings.CutPrefix(text, p[0])
	for _, part := range p[1 : len(p)-1] {
		if found {
			_, rest, found = strings.Cut(rest, part)
		}
	}
	return found && strings.HasSuffix(rest, p[len(p)-1])
}
