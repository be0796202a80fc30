package readable

import (
	"bytes"
	"iter"
	"math"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/spillway/spillway/internal/text"
)

// Query finds a text as a person would type it or copy it from a page. It ignores case, and the white space
// that indenting JSON adds. It finds a letter that JSON has escaped. A * stands for any text.
//
// A Query is not safe for concurrent use.
type Query struct {
	parts [][]byte
	// folded and unescaped are buffers.
	folded    []byte
	unescaped bytes.Buffer
}

// NewQuery returns the query for what a person typed.
func NewQuery(typed string) *Query {
	q := new(Query)
	for part := range strings.SplitSeq(typed, "*") {
		q.parts = append(q.parts, fold(nil, []byte(part)))
	}
	return q
}

// Matches reports whether value contains the text.
func (q *Query) Matches(value []byte) bool {
	if q.find(value) >= 0 {
		return true
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return false
	}
	q.unescaped.Reset()
	writeUnescaped(&q.unescaped, value)
	return q.unescaped.Len() < len(value) && q.find(q.unescaped.Bytes()) >= 0
}

// Hit is where a message has the text, with what is on each side. Its texts are safe to print.
type Hit struct{ Label, Before, Match, After string }

// Find returns the first match in a message's labelled texts or else in its body, or the zero Hit.
func (q *Query) Find(texts iter.Seq2[string, string], body []byte) Hit {
	for label, value := range texts {
		if q.Matches([]byte(value)) {
			return q.excerpt(label, []byte(value))
		}
	}
	if q.Matches(body) {
		return q.excerpt("body", body)
	}
	return Hit{}
}

// excerpt takes a value that has just matched.
func (q *Query) excerpt(label string, value []byte) Hit {
	const context = 40
	if q.find(value) < 0 {
		value = q.unescaped.Bytes()
	}
	at := q.find(value)
	start, end := unfold(value, at+1), unfold(value, at+len(q.firstPart()))
	_, size := utf8.DecodeLastRune(value[:start])
	start = min(start-size, end)
	spaced := func(s []byte) string { return text.Line(oneSpace.ReplaceAllString(string(s), " "), math.MaxInt) }
	hit := Hit{
		Label:  text.Line(label, 2*context),
		Before: spaced(value[len(Start(value, max(start-context, 0))):start]),
		Match:  spaced(value[start:end]),
		After:  text.Cut(spaced(Start(value[end:], 2*context)), context),
	}
	if start > context {
		hit.Before = "…" + hit.Before
	}
	return hit
}

func (q *Query) firstPart() []byte {
	for _, part := range q.parts {
		if len(part) > 0 {
			return part
		}
	}
	return nil
}

// unfold returns the length of the shortest start of value that folds to at least that many bytes.
func unfold(value []byte, length int) int {
	var folded []byte
	return sort.Search(len(value), func(n int) bool {
		folded = fold(folded[:0], Start(value, n))
		return len(folded) >= length
	})
}

// find returns where the match starts in the folded value, or -1.
func (q *Query) find(value []byte) (start int) {
	q.folded = fold(q.folded[:0], value)
	var from int
	for _, part := range q.parts {
		at := bytes.Index(q.folded[from:], part)
		if at < 0 {
			return -1
		}
		if from == 0 {
			start = at
		}
		from += at + len(part)
	}
	return start
}

// lowered holds each printable ASCII character but the space in lower case, and 0 for every other byte.
var lowered = func() (table [256]byte) {
	for c := byte('!'); c <= '~'; c++ {
		table[c] = byte(unicode.ToLower(rune(c)))
	}
	return table
}()

func spell(unprintable []byte) string {
	return strings.ToLower(text.Line(string(unprintable), math.MaxInt))
}

// spelt is spell for each single byte, of which a binary body has many.
var spelt = func() (table [256]string) {
	for c := range table {
		table[c] = spell([]byte{byte(c)})
	}
	return table
}()

// fold appends value in the form in which texts are compared: in lower case, with unprintable characters spelt out
// as a page shows them, and with a run of white space as one space, or as none at an end or beside JSON's punctuation.
func fold(folded, value []byte) []byte {
	value = norm.NFC.Bytes(value)
	for afterSpace := false; len(value) > 0; {
		r, size := utf8.DecodeRune(value)
		if unicode.IsSpace(r) {
			value, afterSpace = value[size:], true
			continue
		}
		if afterSpace && len(folded) > 0 && !isPunctuation(value[0]) && !isPunctuation(folded[len(folded)-1]) {
			folded = append(folded, ' ')
		}
		afterSpace = false
		switch {
		case lowered[value[0]] != 0:
			folded, size = appendLowered(folded, value)
		case unicode.IsGraphic(r) && size > 1:
			folded = utf8.AppendRune(folded, unicode.ToLower(r))
		case size == 1:
			folded = append(folded, spelt[value[0]]...)
		default:
			folded = append(folded, spell(value[:size])...)
		}
		value = value[size:]
	}
	return folded
}

// appendLowered appends the run of printable ASCII at the start of value. Nearly all of a search's time is spent here.
func appendLowered(folded, value []byte) (_ []byte, taken int) {
	folded = slices.Grow(folded, len(value))
	room := folded[len(folded) : len(folded)+len(value)]
	for i, c := range value {
		if room[i] = lowered[c]; room[i] == 0 {
			return folded[:len(folded)+i], i
		}
	}
	return folded[:len(folded)+len(value)], len(value)
}

func isPunctuation(c byte) bool { return strings.IndexByte("{}[]:,", c) >= 0 }

var oneSpace = regexp.MustCompile(`\s+`)
