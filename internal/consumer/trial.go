package consumer

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/keylog"
	"github.com/spillway/spillway/recoverer"
)

// trialsPatience is how long one suspect may follow another before the log says so, and how often it says so again.
const trialsPatience = 10 * time.Second

// trials tells when suspects have kept a subscription's other messages waiting for long. Each alone is too short to be noticed.
type trials struct {
	mu                      sync.Mutex
	began, latest, loggedAt time.Time
}

// note is called as a suspect starts. It returns for how long they have followed each other, and whether to log that.
func (t *trials) note(now time.Time) (lasted time.Duration, isDue bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.latest) > trialsPatience {
		t.began, t.loggedAt = now, now
	}
	t.latest = now
	if isDue = now.Sub(t.loggedAt) >= trialsPatience; isDue {
		t.loggedAt = now
	}
	return now.Sub(t.began), isDue
}

// try is the crash limit for an ordered message, which cannot leave its place in line for a side queue.
// The list of keys has an entry for the message while it runs alone, so an entry that is found there stands for a crash.
func (h *holds) try(d *delivery) (survived func()) {
	n, id := d.session, d.contentID()
	trial := keylog.Hold{Digest: keyhash.Digest("suspect " + id), Key: d.key, Message: id, UUID: d.RawID(), State: keylog.Suspect, Since: time.Now()}
	if earlier, found := h.log.Hold(trial.Digest); found {
		if trial.Since, trial.Crashes = earlier.Since, earlier.Crashes; !n.hasJustReconnected() {
			trial.Crashes++
			n.Logger.Error("The process has died while this message ran alone", fmt.Errorf("crash %d of %d", trial.Crashes, n.CrashLimit), fieldsOf(trial))
		}
	}

	var listed atomic.Bool
	if trial.Crashes >= n.CrashLimit {
		d.Fault, d.Message = crashFault(trial.Crashes), nil
		listed.Store(true)
	}
	// While the message waits, for a pause to end or for its next attempt, a crash is another message's.
	d.BeforeCall = func() {
		if listed.Swap(true) {
			return
		}
		if lasted, isDue := n.trials.note(time.Now()); isDue {
			n.Logger.Error("Messages wait while redelivered ones run alone under the crash limit",
				fmt.Errorf("that has gone on for %s", lasted.Round(time.Second)), nil)
		}
		if err := h.log.Put(n.alive, trial); err != nil {
			n.Logger.Error("A redelivered message runs without the crash limit", err, fieldsOf(trial))
		}
	}
	d.BeforeWait = func() {
		if !listed.Swap(false) {
			return
		}
		// This is written after a loss too, which is no crash.
		if err := h.log.End(context.WithoutCancel(n.alive), trial.Digest); err != nil {
			n.Logger.Error("A message that has survived its run alone may be charged a crash", err, fieldsOf(trial))
		}
	}
	return d.BeforeWait
}

func crashFault(crashes int) error {
	return flow.Fault{Kind: recoverer.Crash, Err: fmt.Errorf("crash limit reached: the process died %d time(s) while this message ran alone", crashes)}
}
