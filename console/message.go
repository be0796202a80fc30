package console

import (
	"encoding/hex"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/readable"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/wire"
)

// maxHex is how much of a body is shown in hex, which takes five times the room.
const maxHex = 64 << 10

// messagePage is one message in full.
type messagePage struct {
	message
	// Found is false if the snapshot has no such message. Only ID and Elsewhere are set then.
	Found     bool
	Elsewhere []string

	GroupID string
	Headers []pair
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
		m := &messagePage{Elsewhere: c.otherQueues(r)}
		p.Content = m
		e, found := s.find(id)
		if m.ID, m.Found = id, found; !found {
			return http.StatusNotFound, nil
		}
		if m.message, err = s.load(e); err != nil {
			return 0, err
		}
		m.GroupID, m.NotEditable = e.group.ID, whyNotEditable(m.message)
		m.Headers = sortedHeaders(m.Delivery.Headers)
		m.formatBody(r.Form.Get("as"))
		return http.StatusOK, nil
	})
}

// sortedHeaders puts the publisher's own first.
func sortedHeaders(headers map[string]any) []pair {
	var own, added []pair
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if p := (pair{name, wire.Text(headers[name])}); header.IsBookkeeping(name) || header.IsBrokers(name) {
			added = append(added, p)
		} else {
			own = append(own, p)
		}
	}
	return append(own, added...)
}

// formatBody takes the most readable form, unless another is wanted.
func (m *messagePage) formatBody(wanted string) {
	body := m.Delivery.Body
	best := readable.FormOf(body)
	shown := readable.Body(body, best)
	m.Forms = map[readable.Form][]string{"JSON": {"JSON", "Text", "Hex"}, "text": {"Text", "Hex"}, "binary": {"Hex", "Text"}}[best]
	m.Form = m.Forms[max(slices.Index(m.Forms, wanted), 0)]
	switch m.Form {
	case "Text":
		shown = string(body)
	case "Hex":
		body = body[:min(len(body), maxHex)]
		shown = hex.Dump(body)
	}
	m.Body, m.ShownBytes = text.Block(strings.ReplaceAll(shown, "\r\n", "\n"), math.MaxInt), len(body)
}
