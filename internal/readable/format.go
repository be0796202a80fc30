package readable

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/wire"
)

// Field is a name and a value, neither of them escaped.
type Field struct{ Name, Value string }

// Properties returns those that are set.
func Properties(d amqp.Delivery) []Field {
	var priority string
	if d.Priority > 0 {
		priority = strconv.Itoa(int(d.Priority))
	}
	var mode string
	switch d.DeliveryMode {
	case amqp.Persistent:
		mode = "persistent"
	case amqp.Transient:
		mode = "transient"
	}
	return slices.DeleteFunc([]Field{
		{"content-type", d.ContentType},
		{"content-encoding", d.ContentEncoding},
		{"delivery-mode", mode},
		{"priority", priority},
		{"correlation-id", d.CorrelationId},
		{"reply-to", d.ReplyTo},
		{"expiration", d.Expiration},
		{"message-id", d.MessageId},
		{"timestamp", Time(d.Timestamp, time.RFC3339)},
		{"type", d.Type},
		{"user-id", d.UserId},
		{"app-id", d.AppId},
	}, func(f Field) bool { return f.Value == "" })
}

// Headers returns the headers as text, the publisher's own first.
func Headers(headers amqp.Table) []Field {
	var own, added []Field
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if f := (Field{name, Value(headers[name])}); header.IsBookkeeping(name) || header.IsBrokers(name) {
			added = append(added, f)
		} else {
			own = append(own, f)
		}
	}
	return append(own, added...)
}

// Value returns a header's value as text.
func Value(value any) string {
	if text, isText := value.(string); isText {
		return text
	}
	return wire.Text(value)
}

// HasSection reports whether a header is shown as the error, the stack or the history, and so not as a header.
func HasSection(name string, value any, reason, stack string, hasHistory bool) bool {
	switch name {
	case header.Exception, header.ExceptionMessage, header.Stacktrace:
		return reason != ""
	case header.HistoryName:
		return hasHistory
	}
	text := header.String(value)
	return text != "" && (text == reason || text == stack)
}

// RemoveSections deletes the headers for which HasSection is true.
func RemoveSections(headers amqp.Table, reason, stack string, hasHistory bool) {
	maps.DeleteFunc(headers, func(name string, value any) bool { return HasSection(name, value, reason, stack, hasHistory) })
}

// Time returns t in UTC, or "" for a time that is not recorded.
func Time(t time.Time, layout string) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(layout)
}

// Number returns n with its thousands set apart.
func Number(n int) string { return humanize.Comma(int64(n)) }

// Counted returns a number with a noun whose plural ends in s.
func Counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}

// Some names a few of the IDs, and counts the rest.
func Some(ids []string) string {
	const named = 20
	if len(ids) > named {
		return fmt.Sprintf("%s and %d more", strings.Join(ids[:named], " "), len(ids)-named)
	}
	return strings.Join(ids, " ")
}

// Shorten takes the middle out of a line of more than that many characters. An error says at its end what went wrong.
func Shorten(line string, characters int) string {
	if len(line) <= characters || utf8.RuneCountInString(line) <= characters {
		return line
	}
	runes, start := []rune(line), characters/2
	return string(runes[:start]) + "…" + string(runes[len(runes)-(characters-start-1):])
}
