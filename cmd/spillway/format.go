package main

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/readable"
	"github.com/spillway/spillway/internal/text"
)

const (
	unknown = "-"
	// maxLine bounds, in bytes, what one untrusted value may put on a line.
	maxLine = 4 << 10
)

func oneLine(s string) string { return text.Line(s, maxLine) }

func block(s string) string { return text.Block(strings.TrimRight(s, "\n"), math.MaxInt32) }

func indent(lines, prefix string) string {
	return prefix + strings.ReplaceAll(lines, "\n", "\n"+prefix)
}

// wrap breaks line between words, where it is longer than width. A width of 0 or less leaves it whole.
func wrap(line string, width int) string {
	if width <= 0 {
		return line
	}
	var wrapped strings.Builder
	var column int
	for word := range strings.SplitAfterSeq(line, " ") {
		length := utf8.RuneCountInString(word)
		if column > 0 && column+length > width {
			wrapped.WriteByte('\n')
			column = 0
		}
		wrapped.WriteString(word)
		column += length
	}
	return strings.ReplaceAll(wrapped.String(), " \n", "\n")
}

func messages(n int) string { return counted(n, "message") }

func originName(queue string) string { return cmp.Or(text.Line(queue, 255), unknown) }

func errorText(err string) string { return cmp.Or(oneLine(err), "(no error recorded)") }

func age(t time.Time) string {
	const day = 24 * time.Hour
	switch since := max(time.Since(t), 0); {
	case t.IsZero():
		return unknown
	case since < 2*time.Minute:
		return fmt.Sprintf("%ds", since/time.Second)
	case since < 2*time.Hour:
		return fmt.Sprintf("%dm", since/time.Minute)
	case since < 2*day:
		return fmt.Sprintf("%dh", since/time.Hour)
	default:
		return fmt.Sprintf("%dd", since/day)
	}
}

// groupTable gives each error lines of its own, because it is what matters most and fits least.
func groupTable(groups []errorqueue.Group, width int) string {
	const margin = "        "
	originWidth := len("ORIGIN")
	for _, group := range groups {
		originWidth = max(originWidth, utf8.RuneCountInString(originName(group.Origin)))
	}
	first, last := "FIRST FAILED (UTC)", "LAST FAILED (UTC)"
	when, timeWidth := func(t time.Time) string { return cmp.Or(readable.Time(t, time.DateTime), unknown) }, len(time.DateTime)
	if tooNarrow := width > 0 && width < len(margin)+originWidth+2*(2+timeWidth); tooNarrow {
		first, last = "OLDEST", "NEWEST"
		when, timeWidth = age, len(first)
	}

	var table strings.Builder
	row := func(count any, origin, first, last string) {
		fmt.Fprintf(&table, "%6v  %-*s  %-*s  %s\n", count, originWidth, origin, timeWidth, first, last)
	}
	row("COUNT", "ORIGIN", first, last)
	for _, group := range groups {
		row(group.Count, originName(group.Origin), when(group.FirstFailedAt), when(group.LastFailedAt))
		table.WriteString(indent(wrap(errorText(group.Error), width-len(margin)), margin) + "\n")
	}
	return strings.TrimSuffix(table.String(), "\n")
}
