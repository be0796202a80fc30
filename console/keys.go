package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/topology"
)

const (
	// keysTime is how long a page waits for the lists of held keys.
	keysTime = 5 * time.Second
	// shownDigest is how many digits stand for a key that is not shown.
	shownDigest = 12
)

// heldKey is a key as the console shows it.
type heldKey struct {
	errorqueue.HeldKey
	// URL leads to the message that holds the key, if that is in a snapshot.
	URL string
}

// heldKeys is some held keys, and why others may be missing.
type heldKeys struct {
	Keys []heldKey
	Err  error
}

// Behind counts the messages that wait behind all of the keys.
func (h heldKeys) Behind() (messages int) {
	for _, key := range h.Keys {
		messages += key.Behind
	}
	return messages
}

// Named is those that a question has room for.
func (h heldKeys) Named() []heldKey { return h.Keys[:min(len(h.Keys), namedMessages)] }

// noteCulprit keeps what it takes to tell, later, whether a message still holds its key.
func (s *store) noteCulprit(msg errorqueue.Message) {
	if !msg.MayHoldKey() {
		return
	}
	if s.culprits == nil {
		s.culprits = map[string]errorqueue.Message{}
	}
	headers := msg.Delivery.Headers
	s.culprits[msg.ID] = errorqueue.Message{ID: msg.ID, Origin: msg.Origin, Delivery: amqp.Delivery{
		Headers: amqp.Table{header.HeldKey: headers[header.HeldKey], header.Hold: headers[header.Hold]},
	}}
}

// culprit is a parked message that held its key when it was parked.
type culprit struct {
	errorqueue.Message
	queue string
}

func (s *snapshot) culpritsAmong(queue string, entries []entry) (culprits []culprit) {
	for _, e := range entries {
		if msg, found := s.culprits[e.id]; found {
			culprits = append(culprits, culprit{msg, queue})
		}
	}
	return culprits
}

// heldKeys asks the broker for the keys of these work queues, and of those that the culprits failed in.
func (q *parkingQueue) heldKeys(ctx context.Context, culprits []culprit, work ...string) (h heldKeys) {
	byKey := map[[2]string][]culprit{}
	for _, c := range culprits {
		id := [2]string{c.Origin, header.String(c.Delivery.Headers[header.HeldKey])}
		work, byKey[id] = append(work, c.Origin), append(byKey[id], c)
	}
	ctx, cancel := context.WithTimeout(ctx, keysTime)
	defer cancel()
	for _, name := range slices.Compact(slices.Sorted(slices.Values(work))) {
		var keys []errorqueue.HeldKey
		queue, err := q.open(ctx)
		if err == nil {
			keys, err = queue.HeldKeys(ctx, name)
		}
		if h.Err == nil && !errors.Is(err, errorqueue.ErrNoKeys) {
			h.Err = err
		}
		for _, key := range keys {
			shown := heldKey{HeldKey: key}
			for _, c := range byKey[[2]string{name, key.Digest}] {
				if key.IsHeldBy(c.Message) {
					shown.URL = link("message", c.queue, "id", c.ID)
				}
			}
			// A key comes from a message, and the hook that redacts those has no say over it.
			if q.config.Display != nil {
				shown.Key, shown.MessageID = "#"+key.Digest[:shownDigest], ""
			}
			h.Keys = append(h.Keys, shown)
		}
	}
	return h
}

// keysHeldBy is heldKeys for only the keys that these messages hold.
func (q *parkingQueue) keysHeldBy(ctx context.Context, culprits []culprit) heldKeys {
	h := q.heldKeys(ctx, culprits)
	h.Keys = slices.DeleteFunc(h.Keys, func(key heldKey) bool { return key.URL == "" })
	return h
}

// keysPage lists the held keys of every work queue that the console knows of.
type keysPage struct {
	heldKeys
	// IsReading is set while a parking queue, which may name more work queues, has not been read.
	IsReading bool
}

func (c *Console) listKeys(r *request) error {
	var content keysPage
	var culprits []culprit
	var doubt error
	work := slices.Collect(maps.Keys(c.config.Settings.Queues))
	work = slices.DeleteFunc(work, func(name string) bool { return c.config.Settings.Queues[name].HoldKeys+c.config.Settings.HoldKeys == 0 })
	var checked checkup
	if c.config.ManagementURL != "" {
		checked, _ = c.monitor.checkup.get()
	}
	for _, name := range slices.Concat(c.config.WaitQueues, checked.WaitQueues) {
		if wait, ok := topology.ParseWaitName(name); ok {
			work = append(work, wait.Work)
		}
	}
	for _, q := range c.queues {
		switch st := c.status(q.name, r.hold(q)); {
		case st.HasSnapshot:
			if culprits = append(culprits, st.snapshot.culpritsAmong(q.name, st.snapshot.entries)...); st.IsStale {
				doubt = fmt.Errorf("queue %q has changed since it was read: read it again on its page", q.name)
			}
		case st.Scanning && st.Err == nil:
			content.IsReading = true
		case st.Err != nil && !st.IsMissing():
			doubt = fmt.Errorf("queue %q cannot be read: %w", q.name, st.Err)
		}
	}
	r.release()

	p := c.newPage(r, "Held keys")
	if content.IsReading {
		p.Poll, p.Waits = busyPoll, true
	} else {
		content.heldKeys = r.queue.heldKeys(r.Context(), culprits, work...)
		content.Err = cmp.Or(content.Err, doubt)
	}
	p.Content = content
	return render(r.w, http.StatusOK, "keys", p)
}
