package consumer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/keylog"
	"github.com/spillway/spillway/internal/mover"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/topology"
)

// holds keeps back the later messages of held keys, for one session, which is its queue's only consumer.
//
// The message that holds a key is its culprit (culprit.go), and those behind it are its followers. Followers are forwarded to a queue
// of the key's own (followers.go), from which they run when the key is released (release.go). Each step is written to the list of keys
// before the ack that depends on it. So the next session, in any process, can go on from that list.
type holds struct {
	session *session
	log     *keylog.Log
	tenure  *keylog.Tenure
	line    *mover.Line
	failed  sync.Once
	// onTrial has the UUIDs of the suspects that earlier sessions have left in the list. Only load writes it.
	onTrial map[string]bool

	// mu makes one step of looking up a message's key, and sending the message on its way.
	mu   sync.Mutex
	keys map[string]*heldKey
}

type heldKey struct {
	keylog.Hold
	// digest and queue never change, and so can be read without mu.
	digest string
	queue  topology.Endpoint
	// declared is set once this session has made sure of the queue. isEmpty is set while the queue is known to have no follower.
	declared, isEmpty bool
	// lookedUp is set once this session has asked whether the queue was there before it.
	lookedUp bool
	// forwarded counts the followers that this session has sent there.
	forwarded int
	retry     awaitedRetry
	// failed is set once the queue has failed a copy, and so may be discarded with the later ones. It needs no mu.
	failed atomic.Bool

	// While the last followers run, the key is closing, and its new messages wait in newer.
	closing bool
	newer   []*delivery
	// stopRelease ends the release that is under way, at which releaseEnded is closed. Both are nil before the first.
	stopRelease  context.CancelFunc
	releaseEnded chan struct{}
}

func newHolds(n *session) *holds {
	return &holds{session: n, log: n.keyLog.Load(), line: n.Mover.NewLine(), onTrial: map[string]bool{}, keys: map[string]*heldKey{}}
}

// load takes over what earlier sessions have written.
func (h *holds) load() (err error) {
	n := h.session
	if h.tenure, err = h.log.Begin(n.intake, n.keys); err != nil {
		return err
	}
	n.noteUnwantedHolds()
	h.mu.Lock()
	defer h.mu.Unlock()
	listed := h.log.Holds()
	for _, hold := range listed {
		if hold.State == keylog.Suspect && hold.UUID != "" {
			h.onTrial[hold.UUID] = true
		}
	}
	for _, hold := range listed {
		if hold.State == keylog.Suspect || !n.keys.Has(hold.Digest) {
			continue
		}
		if k := h.add(hold); hold.State == keylog.Releasing {
			h.startRelease(k)
		}
	}
	n.busy.Go(h.followList)
	return nil
}

// followList starts the releases that operators ask for, reports late retries, and ends the session if it finds that the keys have a successor.
func (h *holds) followList() {
	check := time.NewTicker(retryCheckInterval)
	defer check.Stop()
	for {
		changed := h.log.Changed()
		if h.tenure.IsOver() {
			h.session.lose(keylog.ErrTenureOver)
			return
		}
		h.mu.Lock()
		for _, k := range h.keys {
			h.obey(k)
		}
		h.mu.Unlock()
		select {
		case <-changed:
		case <-check.C:
			h.reportLateRetries()
		case <-h.session.intake.Done():
			return
		}
	}
}

func (h *holds) add(hold keylog.Hold) *heldKey {
	k := &heldKey{Hold: hold, digest: hold.Digest, queue: h.session.Queue.Held(hold.Digest)}
	h.keys[hold.Digest] = k
	h.awaitRetry(k)
	return k
}

// route sends a message that has arrived to the scheduler or, if it is a follower, to its key's queue.
func (h *holds) route(d *delivery) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch k := h.keys[d.job.Key]; {
	case k == nil:
		h.session.admit(d)
	case d.holdID != "":
		if d.holdID == k.Message {
			k.retry = awaitedRetry{}
		}
		h.session.admit(d)
	case d.isOriginalOf(k):
		d.holdID = k.Message
		h.session.admit(d)
	case k.closing:
		k.newer = append(k.newer, d)
	default:
		h.forward(k, d)
	}
}

// recall forwards the followers that were waiting in the scheduler when their key was held.
func (h *holds) recall(k *heldKey) {
	n := h.session
	for _, job := range n.source.Recall(k.Digest, func(job *scheduler.Job) bool { return job.Owner.(*delivery).holdID == "" }) {
		h.forward(k, job.Owner.(*delivery))
		n.busy.Done()
	}
}

// write repeats a change to the list of keys until it is made. It reports false if the session ends first.
func (h *holds) write(hold keylog.Hold, change func(context.Context) error) bool {
	n := h.session
	defer n.Queue.ClearStuck(hold.UUID)
	// After a loss the keys are another session's.
	for failures := 1; !flow.Closed(n.lost); failures++ {
		err := change(n.alive)
		if err == nil || n.alive.Err() != nil || errors.Is(err, keylog.ErrTenureOver) {
			return err == nil
		}
		wait := n.Reconnect.After(failures)
		if n.Queue.NoteStuck(hold.UUID, "waits for the list of held keys", err, wait); failures == 1 {
			n.Logger.Error("The list of held keys cannot be written, and a key waits for that", err, fieldsOf(hold))
		}
		if !flow.Sleep(wait, n.intake.Done()) {
			break
		}
	}
	return false
}

func (h *holds) put(hold keylog.Hold) bool {
	return h.write(hold, func(ctx context.Context) error { return h.tenure.Put(ctx, hold) })
}

func (h *holds) end(hold keylog.Hold) bool {
	return h.write(hold, func(ctx context.Context) error { return h.tenure.End(ctx, hold.Digest) })
}

func fieldsOf(hold keylog.Hold) watermill.LogFields {
	return watermill.LogFields{
		"key": text.Line(hold.Key, 255), "message_uuid": text.Line(hold.UUID, 255), "held_for": time.Since(hold.Since).Round(time.Millisecond),
	}
}
