package consumer

import (
	"fmt"
	"time"

	"github.com/spillway/spillway/internal/keylog"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/internal/topology"
)

const (
	// retryPatience is how late a culprit's retry may be before the log says so. It says so again each time that the delay has doubled.
	retryPatience = 10 * time.Second
	// retryCheckInterval is how often a session looks for late retries.
	retryCheckInterval = 2 * time.Second
)

// awaitedRetry is when a culprit should be back from its wait queue. due is zero if no retry is awaited.
type awaitedRetry struct {
	due      time.Time
	patience time.Duration
}

// awaitRetry is called with mu, when the key's hold has changed.
func (h *holds) awaitRetry(k *heldKey) {
	k.retry = awaitedRetry{}
	if wait := topology.DelayOf(k.Destination, h.session.Queue.Queue); k.State == keylog.Waiting && wait > 0 {
		k.retry = awaitedRetry{time.Now().Add(wait), retryPatience}
	}
}

// reportLateRetries tells of keys that wait for a retry which the broker has lost, or cannot route back.
func (h *holds) reportLateRetries() {
	n := h.session
	// A pause or a backlog explains the delay.
	if load := n.source.Load(); load.Demand != scheduler.All || load.Jobs >= n.prefetch {
		return
	}
	anyLate := false
	h.mu.Lock()
	for _, k := range h.keys {
		if late := time.Since(k.retry.due); k.State == keylog.Waiting && !k.retry.due.IsZero() && late > k.retry.patience {
			anyLate, k.retry.patience = true, 2*late
			n.Logger.Error("A held key waits for a retry that has not come back", fmt.Errorf(
				"it was due from queue %q %s ago; if the message is gone, spillway release frees the key", k.Destination, late.Round(time.Second)), fieldsOf(k.Hold))
		}
	}
	h.mu.Unlock()
	if anyLate {
		_ = n.Declarer.BindSpare(n.intake, n.Queue.Home()) // The line above says enough.
	}
}
