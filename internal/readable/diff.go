package readable

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/spillway/spillway/internal/text"
)

// diffContext is how many unchanged characters are shown on each side of a change in a line.
const diffContext = 60

// LineKind says what became of a line.
type LineKind string

// The kinds of lines. A Gap stands for lines that are left out, and says where the next ones are.
const (
	Inserted LineKind = "ins"
	Deleted  LineKind = "del"
	Same     LineKind = "same"
	Gap      LineKind = "gap"
)

// DiffLine is a line of a diff.
type DiffLine struct {
	Kind  LineKind
	Parts []DiffPart
}

// DiffPart is a run of characters, safe to print. IsChanged marks those in which a line differs from its counterpart.
type DiffPart struct {
	Text      string
	IsChanged bool
}

func diff(before, after string) (lines []DiffLine, err error) {
	unified, err := udiff.ToUnifiedDiff("", "", before, udiff.Lines(before, after), udiff.DefaultContextLines)
	for _, hunk := range unified.Hunks {
		if hunk.FromLine > 1 {
			lines = append(lines, DiffLine{Gap, []DiffPart{{Text: fmt.Sprint("Line ", hunk.FromLine)}}})
		}
		var deleted, inserted []string
		for _, l := range hunk.Lines {
			switch content := strings.TrimSuffix(l.Content, "\n"); l.Kind {
			case udiff.Delete:
				deleted = append(deleted, content)
			case udiff.Insert:
				inserted = append(inserted, content)
			default:
				lines = append(lines, replacement(deleted, inserted)...)
				lines, deleted, inserted = append(lines, DiffLine{Same, unchanged(content, true, true)}), nil, nil
			}
		}
		lines = append(lines, replacement(deleted, inserted)...)
	}
	return lines, err
}

// replacement marks the changed characters where each deleted line has an inserted one.
func replacement(deleted, inserted []string) []DiffLine {
	lines := make([]DiffLine, len(deleted)+len(inserted))
	for i, content := range slices.Concat(deleted, inserted) {
		if lines[i] = (DiffLine{Deleted, part(content, false)}); i >= len(deleted) {
			lines[i].Kind = Inserted
		}
	}
	if len(deleted) == len(inserted) {
		for i := range deleted {
			lines[i].Parts, lines[len(deleted)+i].Parts = compareLines(deleted[i], inserted[i])
		}
	}
	return lines
}

func compareLines(before, after string) (old, edited []DiffPart) {
	var from int
	for _, change := range udiff.Strings(before, after) {
		same := unchanged(before[from:change.Start], len(old)+len(edited) > 0, true)
		old = append(append(old, same...), part(before[change.Start:change.End], true)...)
		edited = append(append(edited, same...), part(change.New, true)...)
		from = change.End
	}
	same := unchanged(before[from:], true, false)
	return append(old, same...), append(edited, same...)
}

// unchanged keeps, of a long run, only the start or the end that is next to a change.
func unchanged(run string, keepsStart, keepsEnd bool) []DiffPart {
	length := utf8.RuneCountInString(run)
	if length <= 3*diffContext {
		return part(run, false)
	}
	var start, end []rune
	runes := []rune(run)
	if keepsStart {
		start = runes[:diffContext]
	}
	if keepsEnd {
		end = runes[length-diffContext:]
	}
	return part(fmt.Sprintf("%s[… %s …]%s", string(start), Counted(length-len(start)-len(end), "character"), string(end)), false)
}

func part(run string, isChanged bool) []DiffPart {
	if run == "" {
		return nil
	}
	return []DiffPart{{text.Block(run, math.MaxInt), isChanged}}
}
