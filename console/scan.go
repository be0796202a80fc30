package console

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/text"
)

const (
	// maxBody is how much of a body is stored, searched and shown.
	maxBody = 1 << 20
	// maxLabel is how much of a group's error or queue is kept in memory.
	maxLabel = 300
	// maxSuggestions is how many values each field of the filter suggests.
	maxSuggestions = 50
)

// scanner builds a snapshot.
type scanner struct {
	config Config
	*store
	entries []entry
	groups  map[string]*group
	record  []byte
}

// scan reads the whole queue, and removes nothing.
func scan(ctx context.Context, queue *errorqueue.Queue, config Config) (_ *snapshot, err error) {
	s := &scanner{config: config, store: &store{readAt: time.Now(), suggestions: map[string][]string{}}, groups: map[string]*group{}}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if s.summaries, err = newSpool(); err != nil {
		return nil, err
	}
	if s.details, err = newSpool(); err != nil {
		return nil, err
	}
	for msg, err := range queue.Messages(ctx, errorqueue.Selection{}) {
		if err != nil {
			return nil, err
		}
		if len(s.entries) == config.MaxMessages || s.summaries.size+s.details.size >= config.MaxBytes {
			s.leftOut++
		} else if err := s.add(msg); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(s.summaries.flush(), s.details.flush()); err != nil {
		return nil, err
	}
	if err := s.labelGroups(); err != nil {
		return nil, err
	}
	return newSnapshot(s.store, s.entries), nil
}

func (s *scanner) add(original errorqueue.Message) (err error) {
	m := display(original, s.config.Display)
	e := entry{id: original.ID, group: s.groupOf(m.Message), failedAt: m.LastFailedAt.Unix()}
	s.record = appendSummary(s.record[:0], m)
	if e.summary, err = s.summaries.append(s.record); err != nil {
		return err
	}
	s.record = appendDetails(s.record[:0], m)
	if e.details, err = s.details.append(s.record); err != nil {
		return err
	}
	s.entries = append(s.entries, e)
	if m.IsCut() {
		s.cutBodies++
	}
	s.suggest("origin", m.Origin)
	s.suggest("handler", m.Handler)
	s.suggest("kind", m.Kind)
	return nil
}

func (s *scanner) groupOf(msg errorqueue.Message) *group {
	id := msg.GroupID()
	if s.groups[id] == nil {
		s.groups[id] = &group{ID: id, Origin: text.Cut(msg.Origin, maxLabel)}
	}
	return s.groups[id]
}

func (s *scanner) suggest(field, value string) {
	known := s.suggestions[field]
	if at, found := slices.BinarySearch(known, value); !found && value != "" && len(value) <= maxLabel && len(known) < maxSuggestions {
		s.suggestions[field] = slices.Insert(known, at, value)
	}
}

// labelGroups gives each group its error, which is only known once all its messages are.
func (s *scanner) labelGroups() (err error) {
	offsets := map[*group][]int64{}
	for _, e := range s.entries {
		offsets[e.group] = append(offsets[e.group], e.summary)
	}
	for g, members := range offsets {
		summary := errorqueue.Summarize(func(yield func(errorqueue.Message) bool) {
			for _, offset := range members {
				var record []byte
				if record, err = s.summaries.at(offset); err != nil {
					return
				}
				var m message
				m.readSummary(record)
				if !yield(m.Message) {
					return
				}
			}
		})
		if err != nil {
			return err
		}
		g.Error = text.Cut(summary[0].Error, maxLabel)
	}
	return nil
}

// display returns what viewers may see of a message.
func display(original errorqueue.Message, hook func(*errorqueue.Message)) message {
	m := message{Message: original}
	// These have sections of their own. A hook that redacts an error should not have to know where else it is written.
	m.Delivery.Headers = maps.Clone(original.Delivery.Headers)
	maps.DeleteFunc(m.Delivery.Headers, func(name string, value any) bool {
		switch name {
		case header.Exception, header.ExceptionMessage, header.Stacktrace:
			return original.Error != ""
		case header.HistoryName:
			return original.History.Count > 0
		}
		return original.Error != "" && value == any(original.Error)
	})
	if hook != nil {
		m.Delivery.Body = bytes.Clone(original.Delivery.Body)
		// A panic's value may quote the body, so it is not shown.
		if guard.Catch(func() error { hook(&m.Message); return nil }) != nil {
			m.Message = errorqueue.Message{
				Origin: original.Origin, LastFailedAt: original.LastFailedAt,
				Error: "This message is hidden, because the console's Display function panicked on it.",
			}
			m.Altered = true
		}
		m.Altered = m.Altered || !bytes.Equal(m.Delivery.Body, original.Delivery.Body)
	}
	m.Properties = properties(m.Delivery)
	m.BodyBytes = len(m.Delivery.Body)
	m.Delivery.Body = cutBody(m.Delivery.Body, maxBody)
	return m
}

// cutBody cuts between characters, so that the start of a text is still text.
func cutBody(body []byte, limit int) []byte {
	if len(body) <= limit {
		return body
	}
	end := limit
	for end > limit-utf8.UTFMax && !utf8.RuneStart(body[end]) {
		end--
	}
	return body[:end]
}

func properties(d amqp.Delivery) []pair {
	var priority, timestamp string
	if d.Priority > 0 {
		priority = strconv.Itoa(int(d.Priority))
	}
	if !d.Timestamp.IsZero() {
		timestamp = d.Timestamp.UTC().Format(time.RFC3339)
	}
	var mode string
	switch d.DeliveryMode {
	case amqp.Persistent:
		mode = "persistent"
	case amqp.Transient:
		mode = "transient"
	}
	return slices.DeleteFunc([]pair{
		{"content-type", d.ContentType},
		{"content-encoding", d.ContentEncoding},
		{"delivery-mode", mode},
		{"priority", priority},
		{"correlation-id", d.CorrelationId},
		{"reply-to", d.ReplyTo},
		{"expiration", d.Expiration},
		{"message-id", d.MessageId},
		{"timestamp", timestamp},
		{"type", d.Type},
		{"user-id", d.UserId},
		{"app-id", d.AppId},
	}, func(p pair) bool { return p.Value == "" })
}
