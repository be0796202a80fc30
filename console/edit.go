package console

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/spillway/spillway/internal/readable"
	"github.com/spillway/spillway/internal/text"
)

const (
	// maxEditable is the largest body that can be edited, and maxEditorText the most that it may grow to.
	maxEditable   = 256 << 10
	maxEditorText = 1 << 20
)

// editor is the page on which a body is changed.
type editor struct {
	ID, Error, Text string
	// IsIndented means that the body is compact JSON, which is indented only for editing.
	IsIndented bool
	Invalid    error
}

// edit is a new body, and how it differs from the old.
type edit struct {
	// text is what the editor held.
	text string
	body []byte
	Diff []diffLine
	// BrokenJSON is set if the old body was JSON or was meant to be, and the new one is not.
	BrokenJSON error
}

// diffLine has "ins", "del", "same" or "gap" as its Kind.
type diffLine struct{ Kind, Text string }

// whyNotEditable is empty if a browser's text field can hold the body, and give back unchanged what the person left alone.
func whyNotEditable(m message) string {
	body := m.Delivery.Body
	returns, pairs := bytes.Count(body, []byte("\r")), bytes.Count(body, []byte("\r\n"))
	switch {
	case m.Altered:
		return "This body is shown redacted or decoded, so it cannot be edited here."
	case m.BodyBytes > maxEditable:
		return "A body of over 256 KiB cannot be edited here."
	case !readable.IsText(body):
		return "A binary body cannot be edited here."
	case returns > 0 && (returns != pairs || pairs != bytes.Count(body, []byte("\n"))):
		return "This body mixes line endings, which a browser would change, so it cannot be edited here."
	}
	return ""
}

// editorText returns a body as the editor shows it.
func editorText(body []byte) (_ string, isIndented bool) {
	var compact bytes.Buffer
	if json.Compact(&compact, body) == nil && bytes.Equal(compact.Bytes(), body) {
		if indented := string(readable.NewDraft(body).Text); readable.FormOf(body) == readable.JSON && len(indented) <= maxEditorText/2 {
			indented = strings.TrimSuffix(indented, "\n")
			return indented, indented != string(body)
		}
	}
	return strings.ReplaceAll(string(body), "\r\n", "\n"), false
}

// newEdit gives the new body the layout and the line endings of the old.
func newEdit(m message, typed string) (*edit, error) {
	old := m.Delivery.Body
	oldText, isIndented := editorText(old)
	e := &edit{text: strings.ReplaceAll(typed, "\r\n", "\n")}
	if len(e.text) > maxEditorText {
		return nil, errors.New("the new body is larger than 1 MiB")
	}
	e.body = []byte(e.text)
	var compact bytes.Buffer
	if isIndented && json.Compact(&compact, e.body) == nil {
		e.body = compact.Bytes()
	} else if bytes.Contains(old, []byte("\r\n")) {
		e.body = bytes.ReplaceAll(e.body, []byte("\n"), []byte("\r\n"))
	}
	if bytes.Equal(e.body, old) {
		return nil, errors.New("nothing has been changed: to send the message as it is, use Replay")
	}
	if isMeantAsJSON(m) {
		e.BrokenJSON = checkJSON(e.text)
	}
	var err error
	e.Diff, err = diff(oldText, e.text)
	return e, err
}

func isMeantAsJSON(m message) bool {
	body := bytes.TrimSpace(m.Delivery.Body)
	return json.Valid(body) || bytes.HasPrefix(body, []byte("{")) ||
		slices.ContainsFunc(m.Properties, func(p pair) bool { return p.Name == "content-type" && strings.Contains(p.Value, "json") })
}

func checkJSON(document string) error {
	err := json.Unmarshal([]byte(document), new(json.RawMessage))
	if syntax := new(json.SyntaxError); errors.As(err, &syntax) {
		return fmt.Errorf("line %d: %w", 1+strings.Count(document[:max(syntax.Offset-1, 0)], "\n"), err)
	}
	return err
}

func diff(before, after string) (lines []diffLine, err error) {
	// With a line feed after both, one that was added or removed at the end shows as an empty line.
	before, after = before+"\n", after+"\n"
	unified, err := udiff.ToUnifiedDiff("", "", before, udiff.Lines(before, after), udiff.DefaultContextLines)
	kinds := map[udiff.OpKind]string{udiff.Insert: "ins", udiff.Delete: "del", udiff.Equal: "same"}
	for _, hunk := range unified.Hunks {
		if hunk.FromLine > 1 {
			lines = append(lines, diffLine{"gap", fmt.Sprintf("Line %d", hunk.FromLine)})
		}
		for _, l := range hunk.Lines {
			lines = append(lines, diffLine{kinds[l.Kind], text.Block(strings.TrimSuffix(l.Content, "\n"), math.MaxInt)})
		}
	}
	return lines, err
}

// editable returns the message that the request wants to edit.
func (c *Console) editable(r *request) (entry, message, error) {
	if !c.config.Authorize(r.Request, Edit) {
		return entry{}, message{}, errForbidden
	}
	s := r.view()
	if s == nil {
		return entry{}, message{}, errNotRead
	}
	e, found := s.find(r.Form.Get("id"))
	if !found {
		return e, message{}, errGone
	}
	m, err := s.load(e)
	if why := whyNotEditable(m); err == nil && why != "" {
		err = problem{http.StatusConflict, "This message cannot be edited", why}
	}
	return e, m, err
}

// editor starts from the text of an earlier try, if the request names its job.
func (c *Console) editor(r *request) error {
	_, m, err := c.editable(r)
	if err != nil {
		return err
	}
	typed, _ := editorText(m.Delivery.Body)
	if r.job != nil && r.job.edit != nil && r.job.ids[0] == m.ID {
		typed = r.job.edit.text
	}
	return c.showEditor(r, m, typed, nil)
}

func (c *Console) showEditor(r *request, m message, typed string, invalid error) error {
	r.release()
	p := c.newPage(r, "Edit and replay")
	_, isIndented := editorText(m.Delivery.Body)
	p.Content = editor{ID: m.ID, Error: m.Error, Text: typed, IsIndented: isIndented, Invalid: invalid}
	if invalid != nil {
		return render(r.w, http.StatusBadRequest, "editor", p)
	}
	return render(r.w, http.StatusOK, "editor", p)
}

func (c *Console) proposeEdit(r *request) error {
	e, m, err := c.editable(r)
	typed := r.PostForm.Get("body")
	switch {
	case errors.Is(err, errNotRead), errors.Is(err, errGone):
		// What the person has typed is not thrown away.
		m.ID = r.Form.Get("id")
		return c.showEditor(r, m, typed, errors.New("this message is not in the queue as the console has read it so far: try again, or copy your text"))
	case err != nil:
		return err
	case !r.PostForm.Has("body"):
		return badRequest(errors.New("the form has no body"))
	}
	change, err := newEdit(m, typed)
	if err != nil {
		return c.showEditor(r, m, typed, err)
	}
	j := newJob(r, Edit, []entry{e}, link("messages", r.queue.name, "group", e.group.ID))
	j.edit = change
	c.jobs.add(j)
	return r.redirect(j.URL())
}
