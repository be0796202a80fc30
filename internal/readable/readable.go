// Package readable shows a message's body to a person.
package readable

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxIndented is the deepest JSON that is indented. Indentation grows with the square of the depth.
const maxIndented = 32

// IsText reports whether a person could read and correct body in an editor.
func IsText(body []byte) bool {
	return utf8.Valid(body) && !bytes.ContainsFunc(body, func(r rune) bool {
		return unicode.IsControl(r) && !unicode.IsSpace(r)
	})
}

// Body returns body as indented JSON, as text or as a hex dump, and says which. It escapes nothing.
func Body(body []byte) (shown, form string) {
	if !IsText(body) {
		return hex.Dump(body), "binary"
	}
	var indented bytes.Buffer
	if nesting(body) <= maxIndented && json.Indent(&indented, body, "", "  ") == nil {
		return indented.String(), "JSON"
	}
	return strings.ReplaceAll(string(body), "\r\n", "\n"), "text"
}

func nesting(body []byte) (deepest int) {
	var depth int
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
		deepest = max(deepest, depth)
	}
	return deepest
}
