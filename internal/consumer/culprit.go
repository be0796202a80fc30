package consumer

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/keylog"
)

// culprit is what a delivery needs in order to hold its key. With it, a delivery is a pipeline.Hold.
type culprit struct {
	// key is the message's own. The job's key is its digest.
	key string
	// holdID is set for a message that has held its key before: a copy that has come back, or the original after a crash.
	holdID string
	// moved is the hold that the message's copy calls for, once there is a copy.
	moved    atomic.Pointer[keylog.Hold]
	reserved atomic.Bool
}

// identify gives the job the digest of its key. A copy says which key it holds, so that an edit cannot change that.
func (d *delivery) identify(key string) {
	d.key = key
	switch mark, marked := header.HoldMarkFor(d.Queue.Queue, d.Raw.Headers); {
	case marked:
		// At the limit of held keys, a culprit must get a turn as the probe.
		d.job.Key, d.holdID, d.job.Ahead = mark.Digest, mark.ID, true
	case key != "":
		d.job.Key = keyhash.Digest(key)
	}
}

// contentID is the same for each delivery of a message.
func (d *delivery) contentID() string {
	return keyhash.Digest(fmt.Sprintf("%q %q %s", d.RawID(), d.Raw.MessageId, d.Raw.Body))
}

// isOriginalOf finds a culprit that has no mark. Without an ID, equal content may well be a later message.
// The original of such a culprit then waits as a follower, and is only a repeat.
func (d *delivery) isOriginalOf(k *heldKey) bool {
	return d.RawID() != "" && d.contentID() == k.Message
}

func (d *delivery) CheckLimit() error {
	return d.session.checkHoldLimit(d.job.Key, d.Queue.HoldKeys, false)
}

func (d *delivery) Reserve(pastLimit bool) error {
	limit := d.Queue.HoldKeys
	if pastLimit {
		limit = keylog.MaxHolds
	}
	d.reserved.Store(true)
	return d.session.checkHoldLimit(d.job.Key, limit, true)
}

func (d *delivery) Mark() header.HoldMark {
	return header.HoldMark{Queue: d.Queue.Queue, Digest: d.job.Key, ID: d.id()}
}

func (d *delivery) id() string {
	if d.holdID != "" {
		return d.holdID
	}
	return d.contentID()
}

func (d *delivery) Moved(destination string, parked bool) {
	hold := keylog.Hold{
		Digest: d.job.Key, Key: d.key, Message: d.id(), UUID: d.RawID(), State: keylog.Waiting, Since: time.Now(), Destination: destination,
	}
	if parked {
		hold.State = keylog.Parked
	}
	d.moved.Store(&hold)
}

// deliver is delivery.deliver for a message that may hold its key, or release it.
// The message is first in its key's line throughout, so no follower can run before the list of keys has the outcome.
func (h *holds) deliver(d *delivery) verdict {
	if d.job.Suspect && !flow.Closed(d.Stopping) {
		defer h.try(d)()
	}
	if d.job.Key != "" && h.mayHold(d) {
		// A rejected message would have no mark to be known again by, so it is parked as a copy.
		d.Hold, d.OnOwnChannel = d, false
	}
	v := d.deliver()
	if d.reserved.Load() {
		defer d.session.unreserve(d.job.Key)
	}
	switch moved := d.moved.Swap(nil); {
	case v != ack:
	case moved != nil && !h.hold(d, *moved), moved == nil && d.holdID != "" && !h.releaseAfter(d):
		return blameless
	}
	return v
}

// mayHold is false for a former culprit whose key has gone on without it. So it is for a message that came
// to this partition before order-by changed: another session has its key, and would never release what this one put aside.
func (h *holds) mayHold(d *delivery) bool {
	if d.holdID == "" {
		return d.session.Queue.HoldKeys > 0 && h.session.keys.Has(d.job.Key)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.heldBy(d) != nil
}

// heldBy is called with mu.
func (h *holds) heldBy(d *delivery) *heldKey {
	if k := h.keys[d.job.Key]; k != nil && k.Message == d.holdID && k.State != keylog.Releasing {
		return k
	}
	return nil
}

// hold is called once the culprit's copy is confirmed, so that no key ever waits for a copy that does not exist.
// It reports whether the original may be acked.
func (h *holds) hold(d *delivery, hold keylog.Hold) bool {
	h.mu.Lock()
	k := h.keys[hold.Digest]
	if d.holdID != "" && h.heldBy(d) == nil {
		h.mu.Unlock()
		return true // An operator has released the key meanwhile.
	}
	if k != nil {
		// The culprit has failed again, or a follower has while the key was being released.
		hold.Key, hold.Since, hold.Markers = cmp.Or(k.Key, hold.Key), k.Since, k.Markers
		// The list may say that a parked culprit has been replayed.
		unchanged := k.Hold == hold && hold.State != keylog.Parked
		k.Hold = hold
		h.awaitRetry(k)
		h.interruptRelease(k)
		if h.mu.Unlock(); unchanged {
			return true
		}
	} else {
		h.mu.Unlock()
	}

	if !h.put(hold) {
		return false
	}
	if hold.State == keylog.Parked {
		d.session.Logger.Info("A key is held until its parked message is replayed, dropped or released", fieldsOf(hold))
	}
	if k == nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		k = h.add(hold)
		k.isEmpty = true
		h.recall(k)
		h.obey(k)
	}
	return true
}

// releaseAfter is for a former culprit that is done with. It reports whether that may be acked.
func (h *holds) releaseAfter(d *delivery) bool {
	h.mu.Lock()
	k := h.heldBy(d)
	if k == nil {
		h.mu.Unlock()
		return true
	}
	k.State, k.closing = keylog.Releasing, k.isEmpty
	hold, isEmpty := k.Hold, k.isEmpty
	h.mu.Unlock()

	if isEmpty {
		return h.finish(k)
	}
	if !h.put(hold) {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.startRelease(k)
	return true
}
