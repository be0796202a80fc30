package readable

import (
	"bytes"
	"encoding/json"
	"errors"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	byteOrderMark = []byte("\ufeff")
	crlf, lf      = []byte("\r\n"), []byte("\n")
)

// Draft is a body of text as it is given to an editor.
type Draft struct {
	// Text ends with a line break. JSON without white space is indented.
	Text []byte
	// Extension is that of a file that holds it.
	Extension string

	original []byte
	indented bool
}

// NewDraft returns the draft of a body that IsText.
func NewDraft(body []byte) Draft {
	d := Draft{Text: body, Extension: ".txt", original: body}
	var compact, indented bytes.Buffer
	if json.Compact(&compact, body) == nil {
		d.Extension = ".json"
		if bytes.Equal(compact.Bytes(), body) && nesting(body) <= maxIndented && json.Indent(&indented, body, "", "  ") == nil {
			d.Text, d.indented = indented.Bytes(), true
		}
	}
	if !bytes.HasSuffix(d.Text, lf) {
		d.Text = append(bytes.Clone(d.Text), lf...)
	}
	return d
}

// Body returns the body that a saved draft stands for. It has the original's form, whatever NewDraft or
// the editor added: indentation, a byte order mark, CRLF, or a line break at the end.
func (d Draft) Body(saved []byte) ([]byte, error) {
	body, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	if err != nil || !utf8.Valid(body) {
		return nil, errors.New("the edited body is not valid UTF-8: save it as UTF-8")
	}
	var compact bytes.Buffer
	if d.indented && json.Compact(&compact, body) == nil {
		return compact.Bytes(), nil
	}
	if !bytes.Contains(d.original, crlf) {
		body = bytes.ReplaceAll(body, crlf, lf)
	}
	if !bytes.HasSuffix(d.original, lf) {
		var wasCRLF bool
		if body, wasCRLF = bytes.CutSuffix(body, crlf); !wasCRLF {
			body = bytes.TrimSuffix(body, lf)
		}
	}
	if bytes.HasPrefix(d.original, byteOrderMark) {
		body = append(bytes.Clone(byteOrderMark), body...)
	}
	return body, nil
}

// IsOriginal reports whether body is the one that the draft was made from.
func (d Draft) IsOriginal(body []byte) bool { return bytes.Equal(body, d.original) }
