// Package readable is how the command and the console show, search and edit a message.
package readable

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"io"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/spillway/spillway/internal/text"
)

// Form is a way to show a body.
type Form string

// The forms of a body. Binary is a hex dump.
const (
	JSON   Form = "JSON"
	Text   Form = "text"
	Binary Form = "binary"
)

// pieceBytes is about how much of a body is converted at a time.
const pieceBytes = 32 << 10

// FormOf returns the most readable form that body can be shown in.
func FormOf(body []byte) Form {
	switch document := bytes.TrimPrefix(body, byteOrderMark); {
	case !text.IsText(body):
		return Binary
	case nesting(document) <= maxIndented && json.Valid(document):
		return JSON
	}
	return Text
}

// WriteBody writes body in a form, with all that could act on a terminal spelt out, and with no line break at the end.
// It writes whole characters, and its memory does not grow with the body. JSON must be the FormOf the body.
func WriteBody(w io.Writer, body []byte, form Form) error {
	out := &escaper{to: w}
	switch form {
	case Binary:
		dumper := hex.Dumper(out)
		_, _ = dumper.Write(body) // The escaper keeps the error.
		_ = dumper.Close()
	case JSON:
		document, hasMark := bytes.CutPrefix(body, byteOrderMark)
		if hasMark {
			_, _ = out.Write(byteOrderMark)
		}
		indentJSON(out, document)
	default:
		for line := range bytes.SplitSeq(body, crlf) {
			_, _ = out.Write(line)
			_, _ = out.Write(lf)
		}
	}
	out.pending = bytes.TrimRight(out.pending, "\n")
	out.flush(len(out.pending))
	return out.err
}

// Body returns what WriteBody writes.
func Body(body []byte, form Form) string {
	var shown strings.Builder
	_ = WriteBody(&shown, body, form) // A strings.Builder takes every write.
	return shown.String()
}

// escaper passes text on in pieces, through text.Block. It keeps the first error, and always holds the end back.
type escaper struct {
	to      io.Writer
	pending []byte
	err     error
}

func (e *escaper) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0 && e.err == nil; {
		taken := min(len(rest), pieceBytes)
		e.pending, rest = append(e.pending, rest[:taken]...), rest[taken:]
		if len(e.pending) > 2*pieceBytes {
			e.flush(len(Start(e.pending, pieceBytes)))
		}
	}
	return len(p), e.err
}

func (e *escaper) flush(n int) {
	if e.err == nil {
		_, e.err = io.WriteString(e.to, text.Block(string(e.pending[:n]), math.MaxInt))
	}
	e.pending = e.pending[:copy(e.pending, e.pending[n:])]
}

// Start returns at most limit bytes of body. It cuts between characters, so that the start of a text is still text.
func Start(body []byte, limit int) []byte {
	if len(body) <= limit {
		return body
	}
	end := limit
	for end > max(limit-utf8.UTFMax, 0) && !utf8.RuneStart(body[end]) {
		end--
	}
	return body[:end]
}
