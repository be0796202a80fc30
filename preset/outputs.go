package preset

import (
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
)

// outputWatch notices when the router cannot publish what a handler has returned.
// That happens after all middleware has run, and the only sign of it is the router's Nack.
type outputWatch struct {
	mu         sync.Mutex
	publishing []*message.Message
	resume     time.Time
}

func (w *outputWatch) add(msg *message.Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.publishing = append(w.publishing, msg)
}

// resumeAt returns when the pause after the latest failure ends, or the zero time if there has been none.
func (w *outputWatch) resumeAt(pause time.Duration) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.publishing = slices.DeleteFunc(w.publishing, func(msg *message.Message) bool {
		if flow.Closed(msg.Nacked()) {
			w.resume = time.Now().Add(pause)
			return true
		}
		return flow.Closed(msg.Acked())
	})
	return w.resume
}
