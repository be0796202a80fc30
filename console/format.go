package console

import (
	"cmp"
	"html/template"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/spillway/spillway/internal/readable"
	"github.com/spillway/spillway/internal/text"
)

const (
	maxLine = 400
	// maxReason is how many characters of an error, from its start and its end, stand for it in a list or a heading.
	maxReason = 200
	maxBlock  = 128 << 10
)

// html/template keeps untrusted text from becoming markup. line and lines also spell out what is invisible, or reorders the text around it.
var templateFunctions = template.FuncMap{
	"line":  func(s string) string { return text.Line(s, maxLine) },
	"lines": func(s string) string { return text.Block(s, maxBlock) },
	"reason": func(s string) string {
		return cmp.Or(readable.Shorten(text.Line(s, maxBlock), maxReason), "No error is recorded")
	},
	"origin":   func(s string) string { return cmp.Or(text.Line(s, maxLine), "unknown queue") },
	"sentence": sentence,
	"number":   readable.Number,
	"counted":  readable.Counted,
	"size":     func(bytes int) string { return humanize.IBytes(uint64(bytes)) },
	"moment":   func(t time.Time) string { return t.UTC().Format(time.DateTime) },
	"age":      age,
	"link":     link,
}

func age(t time.Time) string {
	if time.Since(t) < time.Minute {
		return "just now"
	}
	return humanize.Time(t)
}

// sentence turns an error or a warning into a sentence.
func sentence(cause any) string {
	s, _ := cause.(string)
	if err, ok := cause.(error); ok {
		s = err.Error()
	}
	first, size := utf8.DecodeRuneInString(s)
	if size == 0 {
		return ""
	}
	return strings.TrimSuffix(text.Line(string(unicode.ToUpper(first))+s[size:], 4*maxLine), ".") + "."
}
