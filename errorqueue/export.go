package errorqueue

import (
	"context"
	"fmt"
	"io"

	"github.com/spillway/spillway/internal/jsonl"
)

// Export writes the selected messages to w as JSON Lines, removes none, and returns how many it wrote.
// Import reads them back, in this release and every later one.
func (q *Queue) Export(ctx context.Context, w io.Writer, selection Selection) (written int, err error) {
	for msg, err := range q.Messages(ctx, selection) {
		if err != nil {
			return written, err
		}
		line, err := jsonl.Marshal(newRecord(msg))
		if err != nil {
			return written, err
		}
		if len(line) > maxLine {
			return written, fmt.Errorf("message %s takes %d bytes, and an import reads lines of up to %d", msg.ID, len(line), maxLine)
		}
		if _, err := w.Write(line); err != nil {
			return written, err
		}
		written++
	}
	return written, nil
}
