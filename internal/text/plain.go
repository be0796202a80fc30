package text

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

// IsText reports whether a person could read and correct body in an editor.
func IsText(body []byte) bool {
	return utf8.Valid(body) && !bytes.ContainsFunc(body, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
}
