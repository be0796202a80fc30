package errorqueue

import (
	"iter"
	"time"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/readable"
)

// Texts yields, each with a label, the texts that Selection.Search looks at beside the body.
// They are all that "spillway show" and the console tell of the message.
func (m Message) Texts() iter.Seq2[string, string] {
	return func(yield func(label, text string) bool) {
		isWanted := true
		add := func(label string, texts ...string) {
			for _, text := range texts {
				isWanted = isWanted && (text == "" || yield(label, text))
			}
		}
		at := func(t time.Time) string { return readable.Time(t, time.DateTime+" MST") }
		add("error", m.Error)
		add("ID", m.ID)
		add("message ID", m.MessageID)
		add("trace ID", m.TraceID)
		add("queue", m.Origin)
		add("topic", m.Topic)
		add("handler", m.Handler)
		add("kind", m.Kind)
		add("failed", at(m.FirstFailedAt), at(m.LastFailedAt))
		add("stack", m.Stack)
		first := m.History.FirstFailure
		add("history", first.Error, first.Origin, at(first.At))
		for _, replay := range m.History.Replays {
			add("history", "replayed by "+replay.By, at(replay.At))
		}
		for _, property := range readable.Properties(m.Delivery) {
			add(property.Name, property.Value)
		}
		for name, value := range m.Delivery.Headers {
			switch {
			case readable.HasSection(name, value, m.Error, m.Stack, m.History.Count > 0):
			case header.IsBookkeeping(name), header.IsBrokers(name), name == watermillUUID:
				// Every message has these names, so a word such as "failed" would find them all.
				if text := readable.Value(value); text != m.Origin && text != m.Handler && text != m.Kind && text != m.MessageID {
					add("header", text)
				}
			default:
				add("header", name+" "+readable.Value(value))
			}
		}
	}
}

// search is Selection.Search.
func (c *conditions) search(msg Message) bool {
	query := readable.NewQuery(c.Search)
	for _, text := range msg.Texts() {
		if query.Matches([]byte(text)) {
			return true
		}
	}
	return query.Matches(c.codecs.Decode(msg.Delivery).Text)
}
