package readable

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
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
	// Text ends with a line break.
	Text []byte
	// Extension is that of a file that holds it.
	Extension string
	// IsIndented means that the body is JSON without white space, which is indented only in Text.
	IsIndented bool
	// HasMark means that the body, and so Text, starts with a byte order mark.
	HasMark bool

	// original is without its byte order mark.
	original []byte
}

// NewDraft returns the draft of a body that IsText.
func NewDraft(body []byte) Draft {
	d := Draft{Extension: ".txt"}
	d.original, d.HasMark = bytes.CutPrefix(body, byteOrderMark)
	d.Text = d.original
	var compact, indented bytes.Buffer
	if json.Compact(&compact, d.original) == nil {
		d.Extension = ".json"
		if bytes.Equal(compact.Bytes(), d.original) && nesting(d.original) <= maxIndented && json.Indent(&indented, d.original, "", "  ") == nil {
			d.Text, d.IsIndented = indented.Bytes(), true
		}
	}
	if !bytes.HasSuffix(d.Text, lf) {
		d.Text = slices.Concat(d.Text, lf)
	}
	if d.HasMark {
		d.Text = slices.Concat(byteOrderMark, d.Text)
	}
	return d
}

// IsJSON reports whether the original is valid JSON.
func (d Draft) IsJSON() bool { return d.Extension == ".json" }

// MixesLineEndings reports whether the text would not survive an editor that knows one kind of line ending.
func (d Draft) MixesLineEndings() bool {
	returns, pairs := bytes.Count(d.original, []byte("\r")), bytes.Count(d.original, crlf)
	return returns > 0 && (returns != pairs || pairs != bytes.Count(d.original, lf))
}

// Body returns the body that a saved draft stands for. It has the original's form, whatever NewDraft or
// the editor added: indentation, a byte order mark, other line endings, or a line break at the end.
func (d Draft) Body(saved []byte) ([]byte, error) {
	body, err := readSaved(saved)
	if err != nil {
		return nil, err
	}
	var compact bytes.Buffer
	if d.IsIndented && json.Compact(&compact, body) == nil {
		body = compact.Bytes()
	}
	if !bytes.HasSuffix(d.original, lf) {
		var wasCRLF bool
		if body, wasCRLF = bytes.CutSuffix(body, crlf); !wasCRLF {
			body = bytes.TrimSuffix(body, lf)
		}
	}
	if !d.MixesLineEndings() {
		if body = bytes.ReplaceAll(body, crlf, lf); bytes.Contains(d.original, crlf) {
			body = bytes.ReplaceAll(body, lf, crlf)
		}
	}
	// The original's mark may be why it failed, so an edit can remove that.
	if d.HasMark && bytes.HasPrefix(saved, byteOrderMark) {
		body = slices.Concat(byteOrderMark, body)
	}
	return body, nil
}

// readSaved returns what an editor saved as UTF-8, with no byte order mark.
func readSaved(saved []byte) ([]byte, error) {
	typed, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	if err != nil || !utf8.Valid(typed) {
		return nil, errors.New("the edited body is not valid UTF-8: save it as UTF-8")
	}
	return typed, nil
}
