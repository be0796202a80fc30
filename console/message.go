package console

import (
	"net/http"
	"slices"

	"github.com/spillway/spillway/internal/readable"
	"github.com/spillway/spillway/internal/text"
)

// maxHex is how much of a body is shown in hex, which takes five times the room.
const maxHex = 64 << 10

// messagePage is one message in full.
type messagePage struct {
	message
	// Found is false if the snapshot has no such message. Only ID is set then.
	Found bool
	// Twins counts the other messages that have this ID.
	Twins int
	// Held has the key that it holds, if any.
	Held heldKeys

	GroupID string
	Headers []readable.Field
	// Forms are those that the body can be shown in, and Form is the one that Body has.
	Forms      []string
	Form, Body string
	// ShownBytes is how much of the body is in Body.
	ShownBytes int
	// NotEditable says why, if so.
	NotEditable string
}

func (c *Console) message(r *request) error {
	id := r.Form.Get("id")
	return c.showSnapshot(r, "message", c.newPage(r, "Message "+text.Line(id, 40)), func(s *snapshot, p *page) (_ int, err error) {
		m := new(messagePage)
		p.Content = m
		e, found := s.find(id)
		if m.ID, m.Found = id, found; !found {
			return http.StatusNotFound, nil
		}
		if m.message, err = s.load(e); err != nil {
			return 0, err
		}
		m.GroupID, m.Twins, m.Headers = e.group.ID, s.count(id)-1, readable.Headers(m.Delivery.Headers)
		_, m.NotEditable = m.editor(c.config.Codecs)
		m.Held = r.queue.keysHeldBy(r.Context(), s.culpritsAmong(r.queue.name, []entry{e}))
		m.formatBody(r.Form.Get("as"))
		return http.StatusOK, nil
	})
}

// formatBody takes the most readable form, unless another is wanted.
func (m *messagePage) formatBody(wanted string) {
	body := m.Delivery.Body
	m.Forms = map[readable.Form][]string{
		readable.JSON: {"JSON", "Text", "Hex"}, readable.Text: {"Text", "Hex"}, readable.Binary: {"Hex", "Text"},
	}[readable.FormOf(body)]
	m.Form = m.Forms[max(slices.Index(m.Forms, wanted), 0)]
	form := map[string]readable.Form{"JSON": readable.JSON, "Text": readable.Text, "Hex": readable.Binary}[m.Form]
	if form == readable.Binary {
		body = body[:min(len(body), maxHex)]
	}
	m.Body, m.ShownBytes = readable.Body(body, form), len(body)
}
