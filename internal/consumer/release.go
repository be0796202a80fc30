package consumer

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/keylog"
	"github.com/spillway/spillway/internal/mover"
	"github.com/spillway/spillway/internal/topology"
)

const (
	// followerPrefetch never changes, because a quorum queue keeps the order of what is returned only if the next consumer takes all of that.
	followerPrefetch = 32
	// fewFollowers is how many may be left in a key's queue when its new messages begin to wait in the prefetch instead.
	fewFollowers = 64
	// markerPatience is how often a marker is sent again, in case the queue has been purged.
	markerPatience = 30 * time.Second
)

// release is the feed that runs a key's followers. A marker that is sent to their queue takes its turn among them, and so shows that they have run.
type release struct {
	holds  *holds
	key    *heldKey
	passed chan string
}

// obey is called with mu, as are startRelease and interruptRelease.
func (h *holds) obey(k *heldKey) {
	if listed, _ := h.log.Hold(k.Digest); listed.ReleasedBy != "" && listed.Message == k.Message && k.State != keylog.Releasing {
		k.Hold = listed
		h.startRelease(k)
	}
}

func (h *holds) startRelease(k *heldKey) {
	ctx, stop := context.WithCancel(h.session.intake)
	previous, ended := k.releaseEnded, make(chan struct{})
	k.stopRelease, k.releaseEnded = stop, ended
	h.session.busy.Go(func() {
		defer close(ended)
		defer stop()
		if previous != nil {
			<-previous
		}
		h.release(ctx, k)
	})
}

// interruptRelease sends the followers that have not run back to their queue, and the key's newer messages behind them.
func (h *holds) interruptRelease(k *heldKey) {
	if k.stopRelease != nil {
		k.stopRelease()
	}
	for _, d := range k.newer {
		h.forward(k, d)
	}
	k.closing, k.newer = false, nil
}

func (h *holds) release(ctx context.Context, k *heldKey) {
	n := h.session
	for failures := 1; h.runFollowers(ctx, k); failures++ {
		err := h.deleteEmptyQueue(ctx, k)
		if err == nil {
			h.finish(k)
			return
		}
		if ctx.Err() == nil && !errors.Is(err, errFollowersLeft) {
			n.Logger.Error("A released key's queue cannot be deleted yet", err, nil)
		}
		flow.Sleep(n.Reconnect.After(failures), ctx.Done())
	}
}

// runFollowers returns when the key is closing and all its followers have run, or with false when ctx ends.
// The key's new messages go on to the same queue until few are left there, so that they do not fill the prefetch meanwhile.
func (h *holds) runFollowers(ctx context.Context, k *heldKey) bool {
	if ctx.Err() != nil {
		return false
	}
	n := h.session
	f := n.newFeed(k.queue.Queue, followerPrefetch, func(ctx context.Context, _ topology.OnChannel) error {
		h.mu.Lock()
		defer h.mu.Unlock()
		return h.declareQueue(ctx, k)
	})
	f.forwarded, f.release = true, &release{holds: h, key: k, passed: make(chan string)}
	defer n.releases.Watch(f.health)()
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running.Go(func() { f.run(ctx, nil) })

	for left := fewFollowers + 1; ; {
		h.mu.Lock()
		k.closing = ctx.Err() == nil && (k.closing || left <= fewFollowers)
		closing, before := k.closing, k.forwarded
		h.mu.Unlock()
		if passed := h.awaitMarker(ctx, k, f.release.passed); !passed || closing {
			return passed
		}
		h.mu.Lock()
		left = k.forwarded - before
		h.mu.Unlock()
	}
}

// awaitMarker returns when a marker has had its turn, and is confirmed. The broker can deliver it first,
// and a confirm that came during the queue's deletion would clear the entry that calls the queue unproven.
func (h *holds) awaitMarker(ctx context.Context, k *heldKey, passed <-chan string) bool {
	token, again := rand.Text(), time.After(0)
	var confirmed chan struct{}
	for hasPassed := false; !hasPassed || confirmed != nil; {
		select {
		case <-again:
			confirmed, again = h.sendMarker(ctx, k, token), time.After(markerPatience)
		case seen := <-passed:
			hasPassed = hasPassed || seen == token
		case <-confirmed:
			confirmed = nil
		case <-ctx.Done():
			return false
		}
	}
	return ctx.Err() == nil
}

func (h *holds) sendMarker(ctx context.Context, k *heldKey, token string) (confirmed chan struct{}) {
	confirmed = make(chan struct{})
	h.mu.Lock()
	defer h.mu.Unlock()
	if ctx.Err() == nil {
		k.Markers++
		h.send(parcel{k, func(line *mover.Line, done func(error)) { line.Mark(token, k.queue, done) }, func() { close(confirmed) }})
	}
	return confirmed
}

// pass is a marker's turn.
func (r *release) pass(d *delivery) verdict {
	if flow.Closed(d.Stopping) {
		return blameless
	}
	r.holds.mu.Lock()
	r.key.Markers = max(r.key.Markers-1, 0)
	r.holds.mu.Unlock()
	select {
	case r.passed <- d.marker:
	case <-d.Stopping:
	}
	return ack
}

// finish ends the hold of a closing key whose queue is gone, and lets its newer messages run. It reports false if the session ends first.
func (h *holds) finish(k *heldKey) bool {
	h.mu.Lock()
	hold := k.Hold
	h.mu.Unlock()
	if !h.end(hold) {
		return false
	}
	if !k.isEmpty {
		h.session.Logger.Info("A key is released, and the messages that waited for it have run", fieldsOf(hold))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.keys, hold.Digest)
	for _, d := range k.newer {
		h.session.admit(d)
	}
	return true
}
