package wire

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/text"
)

const (
	// spare is left free in the frame for the x-death that the broker may add.
	// A message that grows past the frame kills every consumer that is handed it.
	spare = 4 << 10
	// shortText is what remains of an error's text when room is short.
	shortText = 256
	// maxHeaders is what the Go client can read, less room for the broker's own.
	maxHeaders = 8192 - 16
	// maxHeaderName is the longest name that AMQP can encode.
	maxHeaderName = 255
)

// FrameSize returns the size of the frame that carries the properties and headers of p.
// It may be a few bytes over, never under. The client does not check it,
// and the broker closes the connection on a frame that is too large.
func FrameSize(p amqp.Publishing) int {
	const envelope, contentHeader, modeAndPriority, timestamp = 8, 14, 2, 8
	size := envelope + contentHeader + modeAndPriority + timestamp + valueSize(p.Headers)
	for _, property := range []string{
		p.ContentType, p.ContentEncoding, p.CorrelationId, p.ReplyTo, p.Expiration, p.MessageId, p.Type, p.UserId, p.AppId,
	} {
		size += 1 + len(property)
	}
	return size
}

func fieldSize(name string, value any) int { return 1 + len(name) + valueSize(value) }

func valueSize(value any) int {
	const tag, length = 1, 4
	switch v := value.(type) {
	case nil:
		return tag
	case bool, int8, uint8:
		return tag + 1
	case int16, uint16:
		return tag + 2
	case int, int32, uint32, float32:
		return tag + 4
	case amqp.Decimal:
		return tag + 5
	case string:
		return tag + length + len(v)
	case []byte:
		return tag + length + len(v)
	case []any:
		size := tag + length
		for _, item := range v {
			size += valueSize(item)
		}
		return size
	case amqp.Table:
		size := tag + length
		for name, item := range v {
			size += fieldSize(name, item)
		}
		return size
	default:
		return tag + 8
	}
}

// fit shrinks the headers of p until they fit: first the failure's texts, then the largest of the others.
// It reports whether the first was enough.
func fit(p amqp.Publishing, frameSize int) (whole bool) {
	var dropped []string
	for name := range p.Headers {
		// Only metadata from another Pub/Sub can have such a name.
		if len(name) > maxHeaderName {
			dropped = append(dropped, name)
			delete(p.Headers, name)
		}
	}

	limit := frameSize - min(spare, frameSize/4)
	excess := FrameSize(p) - limit
	for _, name := range []string{header.Stacktrace, header.ExceptionMessage, header.Exception} {
		if value, ok := p.Headers[name].(string); ok && excess > 0 {
			shorter := text.Cut(value, max(len(value)-excess, shortText))
			p.Headers[name] = shorter
			excess -= len(value) - len(shorter)
		}
	}
	if len(dropped) == 0 && excess <= 0 && len(p.Headers) <= maxHeaders {
		return true
	}

	excess += fieldSize(header.Dropped, "") + shortText
	for _, name := range inDropOrder(p.Headers) {
		if excess <= 0 && len(p.Headers) < maxHeaders {
			break
		}
		excess -= fieldSize(name, p.Headers[name])
		dropped = append(dropped, name)
		delete(p.Headers, name)
	}
	p.Headers[header.Dropped] = text.Line(strings.Join(dropped, ", "), shortText)
	return false
}

// inDropOrder puts the largest header first, and bookkeeping of an honest size last.
func inDropOrder(headers amqp.Table) []string {
	weight := func(name string) int {
		size := fieldSize(name, headers[name])
		if header.IsBookkeeping(name) && size <= 2*shortText {
			return 0
		}
		return size
	}
	return slices.SortedFunc(maps.Keys(headers), func(a, b string) int {
		return cmp.Or(weight(b)-weight(a), strings.Compare(a, b))
	})
}
