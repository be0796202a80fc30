package preset

import (
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/flow"
)

// lateNacks notices failures that come after Preset.Middleware has returned: an outer middleware's,
// or that of publishing what the handler has returned. The only sign of them is the router's Nack.
type lateNacks struct {
	mu        sync.Mutex
	unsettled []*message.Message
	resume    time.Time
}

func (w *lateNacks) watch(msg *message.Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unsettled = append(w.unsettled, msg)
}

// resumeAt returns when the pause after the latest failure ends, or the zero time if there has been none.
func (w *lateNacks) resumeAt(pause time.Duration) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unsettled = slices.DeleteFunc(w.unsettled, func(msg *message.Message) bool {
		if flow.Closed(msg.Nacked()) {
			w.resume = time.Now().Add(pause)
			return true
		}
		return flow.Closed(msg.Acked())
	})
	return w.resume
}
