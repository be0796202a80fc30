package errorqueue

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spillway/spillway/internal/text"
)

const (
	wildcard = "*"
	// comparedBytes is how much of an error's text decides its group.
	comparedBytes = 1024
)

// Stats summarises a queue.
type Stats struct {
	// Depth is how many messages the queue holds, selected or not.
	Depth int
	// Partial means that the queue may hold more, which the broker neither counts nor delivers. Config.Warn is told why.
	Partial bool
	// Groups holds the selected messages, the largest group first.
	Groups []Group
}

// Group counts the messages that failed in one queue with one error.
type Group struct {
	// Origin is the queue, if it is recorded.
	Origin string
	// Error is the error's text, with a * for each number, ID or mail address in which the messages differ.
	Error string
	// Count is the number of messages.
	Count int
	// FirstFailedAt and LastFailedAt span the failures that record a time.
	FirstFailedAt, LastFailedAt time.Time
}

// Stats groups the selected messages by origin and error, and removes none.
func (q *Queue) Stats(ctx context.Context, selection Selection) (Stats, error) {
	var stats Stats
	groups := grouping{}
	err := q.walk(ctx, selection, newLedger(true), func(p *pass) error {
		stats.Depth, stats.Partial = p.browser.depth.Ready, p.browser.uncounted() != ""
		for msg := range p.selected(ctx) {
			groups.add(msg)
		}
		return nil
	})
	stats.Groups = groups.sorted()
	return stats, err
}

// Summarize groups messages that have been read already, as Stats does.
func Summarize(messages iter.Seq[Message]) []Group {
	groups := grouping{}
	for msg := range messages {
		groups.add(msg)
	}
	return groups.sorted()
}

// GroupID returns twelve hex digits that the messages of one Group share, on every look.
func (m Message) GroupID() string {
	_, wording := splitError(m.Error)
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%s", m.Origin, wording))
	return hex.EncodeToString(sum[:idBytes])
}

type grouping map[groupKey]*tally

type groupKey struct{ origin, wording string }

type tally struct {
	Group
	// parts are the error's wording and its variable words, by turns.
	parts []string
}

func (g grouping) add(msg Message) {
	parts, wording := splitError(msg.Error)
	key := groupKey{msg.Origin, wording}
	t := g[key]
	if t == nil {
		t = &tally{Group: Group{Origin: msg.Origin}, parts: parts}
		g[key] = t
	}
	for i, part := range parts {
		if t.parts[i] != part {
			t.parts[i] = wildcard
		}
	}
	t.Count++
	if first := cmp.Or(msg.FirstFailedAt, msg.LastFailedAt); !first.IsZero() && (t.FirstFailedAt.IsZero() || first.Before(t.FirstFailedAt)) {
		t.FirstFailedAt = first
	}
	if msg.LastFailedAt.After(t.LastFailedAt) {
		t.LastFailedAt = msg.LastFailedAt
	}
}

func (g grouping) sorted() []Group {
	groups := make([]Group, 0, len(g))
	for _, t := range g {
		t.Error = strings.Join(t.parts, "")
		groups = append(groups, t.Group)
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(b.Count-a.Count, strings.Compare(a.Origin, b.Origin), strings.Compare(a.Error, b.Error))
	})
	return groups
}

// splitError also returns the error with each variable word as a 0, which nothing else in it can be.
func splitError(err string) (parts []string, wording string) {
	if len(err) > comparedBytes {
		err = strings.TrimSuffix(text.Cut(err, comparedBytes), "…") + wildcard
	}
	var fixed strings.Builder
	var from int
	hasAddress := strings.Contains(err, "@")
	for start := 0; start < len(err); {
		candidate := leadingWord(err[start:])
		if hasAddress {
			candidate = cmp.Or(leadingAddress(err[start:]), candidate)
		}
		if isVariable(candidate) {
			parts = append(parts, err[from:start], candidate)
			fixed.WriteString(err[from:start])
			fixed.WriteByte('0')
			from = start + len(candidate)
		}
		start += max(len(candidate), 1)
	}
	return append(parts, err[from:]), fixed.String() + err[from:]
}

// leadingWord runs on through hyphens and decimal points, to take in all of a UUID, an IP address or a duration.
// It runs for each word of each message, where a regular expression would be slow.
func leadingWord(s string) string {
	for i, r := range s {
		isPoint := r == '.' && i > 0 && i+1 < len(s) && '0' <= s[i+1] && s[i+1] <= '9'
		if !isPoint && r != '-' && r != '_' && r != 'µ' && (r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r)) {
			return s[:i]
		}
	}
	return s
}

var mailAddress = regexp.MustCompile(`^[\pL\d_][\pL\d_.+'-]*@[\pL\d-]+(?:\.[\pL\d-]+)+`)

func leadingAddress(s string) string {
	const longestLocalPart = 64
	if at := strings.IndexAny(s[:min(len(s), longestLocalPart+1)], "@ "); at < 0 || s[at] != '@' {
		return ""
	}
	return mailAddress.FindString(s)
}

// isVariable reports whether word has a digit or is a mail address, or else mixes its cases more than a name in CamelCase does.
func isVariable(word string) bool {
	const shortestRandomID = 16
	var upper, lower int
	for _, r := range word {
		switch {
		case unicode.IsDigit(r), r == '@':
			return true
		case unicode.IsUpper(r):
			upper++
		case unicode.IsLower(r):
			lower++
		}
	}
	return len(word) >= shortestRandomID && min(upper, lower)*4 > len(word)
}
