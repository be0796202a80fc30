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
	// Until then the message may be waiting for a pause to end, while others run.
	d.BeforeCall = sync.OnceFunc(func() {
		listed.Store(true)
		if err := h.log.Put(n.alive, trial); err != nil {
			n.Logger.Error("A redelivered message runs without the crash limit", err, fieldsOf(trial))
		}
	})
	return func() {
		if !listed.Load() {
			return
		}
		// This is written after a loss too, which is no crash.
		if err := h.log.End(context.WithoutCancel(n.alive), trial.Digest); err != nil {
			n.Logger.Error("A message that has survived its run alone may be charged a crash", err, fieldsOf(trial))
		}
	}
}

func crashFault(crashes int) error {
	return flow.Fault{Kind: recoverer.Crash, Err: fmt.Errorf("crash limit reached: the process died %d time(s) while this message ran alone", crashes)}
}
