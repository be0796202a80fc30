package readable

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/codec"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/text"
)

var (
	// ErrNotText means that a body cannot be edited, because it is binary and nothing says how to decode it.
	ErrNotText = errors.New("the body is not text")
	// ErrUnchanged means that an edit gives the body that there was.
	ErrUnchanged = errors.New("nothing has been changed")
)

// EditWarning says why an edit of a message with these headers would have no effect, or is empty.
func EditWarning(headers amqp.Table) string {
	if header.String(headers[header.Committed]) == "" {
		return ""
	}
	return "The handler has already committed this message, and only its outputs were not sent. A replay sends the stored outputs " +
		"and does not call the handler, so an edit has no effect. To have it handled again, first delete its row from the inbox's table."
}

// Editor turns what a person saves into a new body.
type Editor struct {
	Draft
	body          codec.Body
	isMeantAsJSON bool
}

// NewEditor fails if no edit of the body could be encoded back, so that nobody types in vain.
func NewEditor(body codec.Body, contentType string) (Editor, error) {
	switch {
	case text.IsText(body.Text):
	case body.Err != nil:
		return Editor{}, fmt.Errorf("%w, and %w", ErrNotText, body.Err)
	default:
		return Editor{}, ErrNotText
	}
	if _, err := body.Encode(body.Text); err != nil {
		return Editor{}, fmt.Errorf("the body cannot be encoded again: %w", err)
	}
	e := Editor{Draft: NewDraft(body.Text), body: body}
	start := bytes.TrimSpace(e.original)
	e.isMeantAsJSON = e.IsJSON() || strings.Contains(contentType, "json") ||
		bytes.HasPrefix(start, []byte("{")) || bytes.HasPrefix(start, []byte("[")) && bytes.ContainsAny(start[len(start)-1:], `]},"`)
	return e, nil
}

// Edit is a new body, and how it differs from the old.
type Edit struct {
	// Body is encoded as the old one was.
	Body []byte
	Diff []DiffLine
	// BrokenJSON says where the new body stops being JSON, if the old one was JSON or was meant to be.
	BrokenJSON error
}

// Edit returns the edit that the saved text stands for.
func (e Editor) Edit(saved []byte) (Edit, error) {
	edited, err := e.Body(saved)
	if err != nil {
		return Edit{}, err
	}
	if bytes.Equal(edited, e.body.Text) {
		return Edit{}, ErrUnchanged
	}
	var edit Edit
	if typed, _ := readSaved(saved); e.isMeantAsJSON {
		edit.BrokenJSON = checkJSON(typed)
	}
	if edit.Body, err = e.body.Encode(edited); err != nil {
		// Where JSON stands for another format, its position says more than the encoder does.
		return Edit{}, cmp.Or(edit.BrokenJSON, err)
	}
	edit.Diff, err = diff(e.compared(e.body.Text), e.compared(edited))
	return edit, err
}

// compared lays a body out as the draft is, or every line would seem changed.
func (e Editor) compared(body []byte) string {
	document, hasMark := bytes.CutPrefix(body, byteOrderMark)
	if draft := NewDraft(document); e.IsIndented && draft.IsIndented {
		document = bytes.TrimSuffix(draft.Text, lf)
	}
	if hasMark {
		document = append(bytes.Clone(byteOrderMark), document...)
	}
	// With a line feed after both bodies, one that was added or removed at the end shows as an empty line.
	return strings.ReplaceAll(string(document), "\r\n", "\n") + "\n"
}
