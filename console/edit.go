package console

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/spillway/spillway/codec"
	"github.com/spillway/spillway/internal/readable"
)

const (
	// maxEditable is the largest body that can be edited, and maxEditorText the most that it may grow to.
	maxEditable   = 256 << 10
	maxEditorText = 1 << 20
)

const byteOrderMark = "\ufeff"

// typed is what a person has entered in the editor. A text field cannot show a byte order mark, so that has a checkbox.
type typed struct {
	Text        string
	RemovesMark bool
}

// editorPage is the page on which a body is changed.
type editorPage struct {
	typed
	Draft               readable.Draft
	ID, Error, Decoding string
	// Warning says why an edit would have no effect.
	Warning string
	Invalid error
	// IsGone means that the message has left the queue, and that only the text remains.
	IsGone bool
}

// edit is a new body, and what it was made from.
type edit struct {
	readable.Edit
	typed   typed
	Warning string
}

func (m message) EditWarning() string { return readable.EditWarning(m.Delivery.Headers) }

// editor returns why not, unless a browser's text field can hold the body, and give back unchanged what the person left alone.
func (m message) editor(codecs *codec.Set) (_ readable.Editor, whyNot string) {
	const tooLarge = "A body of over 256 KiB, or 1 MiB when it is indented, cannot be edited here."
	body := codec.Body{Text: m.Delivery.Body}
	if len(m.encoded) > 0 {
		d := m.Delivery
		d.Body, d.ContentType, d.ContentEncoding, d.Type = m.encoded, m.property("content-type"), m.property("content-encoding"), m.property("type")
		body = codecs.Decode(d)
	}
	switch {
	case !m.Altered && (m.BodyBytes > maxEditable || m.Decoding != "" && len(m.encoded) == 0):
		return readable.Editor{}, tooLarge
	case m.Altered, !bytes.Equal(body.Text, m.Delivery.Body):
		return readable.Editor{}, "This body is shown redacted or decoded, so it cannot be edited here."
	}
	editor, err := readable.NewEditor(body, m.property("content-type"))
	switch {
	case errors.Is(err, readable.ErrNotText):
		whyNot = "A binary body cannot be edited here."
	case err != nil:
		whyNot = sentence(err)
	case len(editor.Text) > maxEditorText:
		whyNot = tooLarge
	case editor.MixesLineEndings():
		whyNot = "This body mixes line endings, which a browser would change, so it cannot be edited here."
	}
	return editor, whyNot
}

func newEdit(editor readable.Editor, entered typed) (*edit, error) {
	saved := strings.ReplaceAll(entered.Text, "\r\n", "\n")
	if len(saved) > maxEditorText {
		return nil, errors.New("the new body is larger than 1 MiB")
	}
	if editor.HasMark && !entered.RemovesMark {
		saved = byteOrderMark + saved
	}
	change, err := editor.Edit([]byte(saved))
	if errors.Is(err, readable.ErrUnchanged) {
		return nil, fmt.Errorf("%w: to send the message as it is, use Replay", err)
	}
	return &edit{Edit: change, typed: entered}, err
}

// editing is the message that a request wants to edit.
type editing struct {
	entry  entry
	editor readable.Editor
	page   editorPage
}

func (c *Console) beginEditing(r *request) (e editing, err error) {
	e.page.ID = r.Form.Get("id")
	if !c.config.Authorize(r.Request, Edit) {
		return e, errForbidden
	}
	s := r.view()
	if s == nil {
		return e, errNotRead
	}
	var found bool
	if e.entry, found = s.find(e.page.ID); !found {
		return e, errGone
	}
	m, err := s.load(e.entry)
	if err != nil {
		return e, err
	}
	var whyNot string
	if e.editor, whyNot = m.editor(c.config.Codecs); whyNot != "" {
		return e, problem{status: http.StatusConflict, Title: "This message cannot be edited", Detail: whyNot}
	}
	e.page.Draft, e.page.Error, e.page.Decoding = e.editor.Draft, m.Error, m.Decoding
	e.page.Warning = m.EditWarning()
	e.page.Text = strings.TrimPrefix(string(e.editor.Text), byteOrderMark)
	return e, nil
}

// editor starts from the text of an earlier try, if the request names its job.
func (c *Console) editor(r *request) error {
	e, err := c.beginEditing(r)
	if r.job != nil && r.job.edit != nil && r.job.ids[0] == e.page.ID {
		e.page.typed = r.job.edit.typed
	} else if err != nil {
		return err
	}
	return c.showEditor(r, e.page, err)
}

// showEditor keeps what the person has typed, whatever has become of the message.
func (c *Console) showEditor(r *request, content editorPage, err error) error {
	r.release()
	status := http.StatusConflict
	switch {
	case err == nil:
		status = http.StatusOK
	case errors.Is(err, errGone):
		content.IsGone = true
	case errors.Is(err, errNotRead):
		content.Invalid = errors.New("the console has to read the queue again first: your text is kept here, so review it again in a moment")
	case errors.As(err, new(problem)):
		return err
	default:
		status, content.Invalid = http.StatusBadRequest, err
	}
	p := c.newPage(r, "Edit and replay")
	p.Content = content
	return render(r.w, status, "editor", p)
}

func (c *Console) proposeEdit(r *request) error {
	e, err := c.beginEditing(r)
	if err == nil && !r.PostForm.Has("body") {
		return badRequest(errors.New("the form has no body"))
	}
	e.page.typed = typed{Text: r.PostForm.Get("body"), RemovesMark: r.PostForm.Has("remove-mark")}
	var change *edit
	if err == nil {
		change, err = newEdit(e.editor, e.page.typed)
	}
	if err != nil {
		return c.showEditor(r, e.page, err)
	}
	j, err := newJob(r, Edit, []entry{e.entry}, link("messages", r.queue.name, "group", e.entry.group.ID))
	if err != nil {
		return err
	}
	j.edit, change.Warning = change, e.page.Warning
	c.jobs.add(j)
	return r.redirect(j.URL())
}
