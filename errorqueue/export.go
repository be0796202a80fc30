package errorqueue

import (
	"context"
	"fmt"
	"io"

	"github.com/spillway/spillway/internal/jsonl"
)

// Export writes the selected messages to w as JSON Lines, removes none, and returns how many it wrote.
// Import reads them back, in this release and every later one.
// It fails if any message that the queue held at the start could not be read.
//
// A line has these fields, and an import refuses any other:
//
//   - "version" is 1, and is required.
//   - "id", "exchange" and "routing_key" are the message's ID and its way into the queue. They never route an import.
//   - "properties" has any of content_type, content_encoding, delivery_mode, priority, correlation_id, reply_to,
//     expiration, message_id, timestamp (in Unix seconds), type, user_id and app_id.
//   - "headers" has every header.
//   - "body" is for UTF-8 with no control characters but white space, and "body_base64" for any other. Exactly one is there.
//
// A header that is a string, a boolean, void or an array is written as JSON writes it. The others name their type:
//
//	{"int32": "7"}                  likewise int8, uint8, int16, uint16, uint32 and int64
//	{"float64": "0.5"}              likewise float32
//	{"decimal": "1999e-2"}          for 19.99
//	{"timestamp": "1772366400"}     in Unix seconds
//	{"bytes": "AP8="}
//	{"string_base64": "/wA="}       a string that is not UTF-8
//	{"table": {"key": "value"}}
//
// An import also takes a bare number, as an int64 or, with a point or an exponent, a float64. A property or a
// header's name that is not UTF-8, or that starts with "base64:", is written as "base64:" and its encoding.
//
// A message holds up to 256 MiB of JSON and 262,144 values, and a property or a header's name 255 bytes.
// A table or an array holds 8,192 entries, and nests 32 deep. Properties and headers together take up to 124 KiB,
// or less if the broker's frame_max is lower.
func (q *Queue) Export(ctx context.Context, w io.Writer, selection Selection) (written int, err error) {
	err = q.walk(ctx, selection, newLedger(true), func(p *pass) error {
		p.exports = true
		for msg := range p.selected(ctx) {
			if err := writeRecord(w, msg); err != nil {
				// What cannot be saved is not worth a look that destroys it.
				p.exports = false
				return err
			}
			written++
		}
		return nil
	})
	return written, err
}

func writeRecord(w io.Writer, msg Message) error {
	line, err := jsonl.Marshal(newRecord(msg))
	if err != nil {
		return err
	}
	if len(line) > maxLine {
		return fmt.Errorf("message %s takes %d bytes, and an import reads lines of up to %d", msg.ID, len(line), maxLine)
	}
	_, err = w.Write(line)
	return err
}
