package spillwaytest

import (
	"crypto/rand"
	"fmt"
	"slices"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/scheduler"
)

// hold is a held key. With no crash to outlive, the followers can wait in memory.
type hold struct {
	// id is in the headers of the copy that holds the key.
	id, uuid  string
	followers []amqp091.Delivery
	// replayed is set while the culprit is back in its queue. The key then does not count toward hold-keys.
	replayed bool
}

// claim is the pipeline.Hold of a delivery.
type claim struct {
	*delivery
	id string
}

// holdIDOf is empty for a message that has held no key in this queue.
func (q *queue) holdIDOf(raw *amqp091.Delivery) string {
	if header.String(raw.Headers[header.HeldIn]) != q.Plan.Queue {
		return ""
	}
	return header.String(raw.Headers[header.Hold])
}

// offerHold lets a message hold its key, unless the key has gone on without it.
func (q *queue) offerHold(d *delivery) {
	q.broker.mu.Lock()
	defer q.broker.mu.Unlock()
	switch id, held := q.holdIDOf(&d.Raw), q.holds[d.job.Key]; {
	case q.Plan.HoldKeys == 0 || d.job.Key == "":
	case id == "":
		d.Hold = claim{d, rand.Text()}
	case held != nil && held.id == id:
		d.Hold = claim{d, id}
	}
}

func (c claim) CheckLimit() error {
	q := c.from
	q.broker.mu.Lock()
	defer q.broker.mu.Unlock()
	counted := 0
	for _, held := range q.holds {
		if !held.replayed {
			counted++
		}
	}
	if q.holds[c.job.Key] == nil && counted >= q.Plan.HoldKeys {
		return fmt.Errorf("queue %q has reached its hold-keys of %d", q.Plan.Queue, q.Plan.HoldKeys)
	}
	return nil
}

func (c claim) Reserve(pastLimit bool) error {
	if pastLimit {
		return nil
	}
	return c.CheckLimit()
}

func (c claim) Mark() header.HoldMark {
	return header.HoldMark{Queue: c.from.Plan.Queue, Digest: c.job.Key, ID: c.id}
}

func (c claim) Moved(string, bool) {
	c.from.broker.mu.Lock()
	defer c.from.broker.mu.Unlock()
	c.moved = true
}

// The functions below are called with the broker's lock.

// putAside reports whether a message that has arrived is the follower of a held key, and keeps it if it is.
func (q *queue) putAside(d *delivery) bool {
	if q.holdIDOf(&d.Raw) != "" {
		d.job.Key, d.job.Ahead = header.String(d.Raw.Headers[header.HeldKey]), true
		return false
	}
	held := q.holds[d.job.Key]
	if held != nil {
		held.followers = append(held.followers, d.Raw)
	}
	return held != nil
}

// updateHold holds the key of a message that has moved, and releases that of a culprit that is done with.
func (q *queue) updateHold(d *delivery) {
	c, ok := d.Hold.(claim)
	switch key := d.job.Key; {
	case !ok:
	case !d.moved:
		q.release(key, c.id)
	case q.holds[key] == nil:
		q.holds[key] = &hold{id: c.id, uuid: d.RawID(), followers: q.recall(key)}
	default:
		q.holds[key].replayed = false
	}
}

func (q *queue) release(key, id string) {
	if held := q.holds[key]; held != nil && held.id == id {
		delete(q.holds, key)
		q.ready = slices.Concat(held.followers, q.ready)
	}
}

// recall takes out of the prefetch the messages that wait behind the first of this key.
func (q *queue) recall(key string) (followers []amqp091.Delivery) {
	for _, job := range q.source.Recall(key, func(job *scheduler.Job) bool { return !job.Ahead }) {
		d := job.Owner.(*delivery)
		followers = append(followers, d.Raw)
		q.forget(d)
		q.broker.carriers.Done()
	}
	return followers
}
