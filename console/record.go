package console

import (
	"encoding/binary"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/readable"
)

// A message is stored as two records, so that lists and most filters read only the small one.
// Each is a run of fields that start with their length, because decoding JSON or gob would cost more than the search.
// No record outlives the process.

// message is a message as the console shows it. Of its Delivery, only the headers, as text, and the body are set.
type message struct {
	errorqueue.Message
	Properties []readable.Field
	// BodyBytes is the size of the whole body, of which Delivery.Body may be the start.
	BodyBytes int
	// Altered means that Config.Display has changed the body.
	Altered bool
	// Decoding names the codecs that gave the body, and NotDecoded says why those that the message declares did not.
	Decoding, NotDecoded string
	// encoded is the body before Decoding, if an edit may need it.
	encoded []byte
}

func (m message) property(name string) string {
	if at := slices.IndexFunc(m.Properties, func(p readable.Field) bool { return p.Name == name }); at >= 0 {
		return m.Properties[at].Value
	}
	return ""
}

func (m message) IsCut() bool { return len(m.Delivery.Body) < m.BodyBytes }

// appendSummary encodes what lists show, and all that filters look at but the body and the search.
func appendSummary(record []byte, m message) []byte {
	record = appendFields(record, m.Error, m.Origin, m.Handler, m.Kind, m.MessageID, m.TraceID)
	record = binary.AppendVarint(record, int64(m.History.Count))
	record = appendTime(record, m.LastFailedAt)
	for name, value := range m.Delivery.Headers {
		record = appendFields(record, name, readable.Value(value))
	}
	return record
}

// readSummary returns the headers undecoded, since few readers need them.
func (m *message) readSummary(record []byte) (headers fields) {
	f := fields(record)
	m.Error, m.Origin, m.Handler, m.Kind, m.MessageID, m.TraceID = f.text(), f.text(), f.text(), f.text(), f.text(), f.text()
	m.History.Count = int(f.number())
	m.LastFailedAt = f.time()
	return f
}

// readHeaders decodes the named headers, or all if only is nil.
func (m *message) readHeaders(f fields, only map[string]string) {
	if m.Delivery.Headers == nil {
		m.Delivery.Headers = amqp.Table{}
	}
	clear(m.Delivery.Headers)
	for len(f) > 0 {
		name, value := f.bytes(), f.bytes()
		if _, wanted := only[string(name)]; wanted || only == nil {
			m.Delivery.Headers[string(name)] = string(value)
		}
	}
}

// appendDetails encodes what a search looks at, and then the rest.
func appendDetails(record []byte, m message) []byte {
	var history []byte
	if m.History.Count > 0 {
		history, _ = json.Marshal(m.History) // It was read from JSON.
	}
	record = appendFields(record, m.Delivery.Body)
	for label, text := range m.Texts() {
		record = appendFields(record, text, label)
	}
	record = appendFields(record, nil, history, m.encoded)
	record = appendFields(record, m.Topic, m.Stack, m.Decoding, m.NotDecoded, strconv.FormatBool(m.Altered))
	for _, n := range []int{m.BodyBytes, m.Attempts, m.Retries} {
		record = binary.AppendVarint(record, int64(n))
	}
	record = appendTime(record, m.FirstFailedAt)
	for _, p := range m.Properties {
		record = appendFields(record, p.Name, p.Value)
	}
	return record
}

func bodyOf(details []byte) []byte { return (*fields)(&details).bytes() }

// texts yields each of errorqueue.Message.Texts and its label. An empty text ends them.
func (f *fields) texts(yield func(label, text []byte) bool) {
	for text := f.bytes(); len(text) > 0; text = f.bytes() {
		if !yield(f.bytes(), text) {
			return
		}
	}
}

// detailsMatch is errorqueue.Selection.Search for a stored message.
func detailsMatch(query *readable.Query, details []byte) bool {
	f := fields(details)
	body := f.bytes()
	for _, text := range f.texts {
		if query.Matches(text) {
			return true
		}
	}
	return query.Matches(body)
}

func hitInDetails(query *readable.Query, details []byte) readable.Hit {
	f := fields(details)
	body := f.bytes()
	return query.Find(func(yield func(string, string) bool) {
		f.texts(func(label, text []byte) bool { return yield(string(label), string(text)) })
	}, body)
}

func (m *message) readDetails(record []byte) {
	f := fields(record)
	m.Delivery.Body = f.bytes()
	for range f.texts {
		continue
	}
	if history := f.bytes(); len(history) > 0 {
		_ = json.Unmarshal(history, &m.History) // It was written by appendDetails.
	}
	m.encoded = f.bytes()
	m.Topic, m.Stack, m.Decoding, m.NotDecoded, m.Altered = f.text(), f.text(), f.text(), f.text(), f.text() == "true"
	m.BodyBytes, m.Attempts, m.Retries = int(f.number()), int(f.number()), int(f.number())
	m.FirstFailedAt = f.time()
	for len(f) > 0 {
		m.Properties = append(m.Properties, readable.Field{Name: f.text(), Value: f.text()})
	}
}

func appendFields[T string | []byte](record []byte, values ...T) []byte {
	for _, value := range values {
		record = append(binary.AppendVarint(record, int64(len(value))), value...)
	}
	return record
}

func appendTime(record []byte, t time.Time) []byte {
	return binary.AppendVarint(binary.AppendVarint(record, t.Unix()), int64(t.Nanosecond()))
}

// fields is the unread part of a record. This process wrote it, so its lengths are right.
type fields []byte

func (f *fields) number() int64 {
	n, size := binary.Varint(*f)
	*f = (*f)[size:]
	return n
}

func (f *fields) bytes() []byte {
	length := f.number()
	value := (*f)[:length]
	*f = (*f)[length:]
	return value
}

func (f *fields) text() string    { return string(f.bytes()) }
func (f *fields) time() time.Time { return time.Unix(f.number(), f.number()).UTC() }
