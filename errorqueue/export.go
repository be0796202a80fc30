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
