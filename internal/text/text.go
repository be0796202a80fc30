// Package text makes untrusted strings safe for a log line, a terminal or a header.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const ellipsis = "…"

// Line returns s on one line and in at most limit bytes. Control characters
// and invalid UTF-8 are spelt out as Go escapes.
func Line(s string, limit int) string {
	return escape(s, limit, unicode.IsGraphic)
}

// Block is Line for text that keeps its line feeds and tabs.
func Block(s string, limit int) string {
	return escape(s, limit, func(r rune) bool { return r == '\n' || r == '\t' || unicode.IsGraphic(r) })
}

// Cut shortens s to at most limit bytes, on a character boundary, and marks the cut.
func Cut(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	if limit < len(ellipsis) {
		return ""
	}
	end := limit - len(ellipsis)
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + ellipsis
}

// isPlain reports whether s is all printable ASCII, as most texts are.
func isPlain(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			return false
		}
	}
	return true
}

func escape(s string, limit int, keep func(rune) bool) string {
	if len(s) <= limit && isPlain(s) {
		return s
	}
	var out strings.Builder
	out.Grow(min(len(s), limit))
	for s != "" && out.Len() <= limit {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, s[0])
		case keep(r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
		s = s[size:]
	}
	return Cut(out.String(), limit)
}
