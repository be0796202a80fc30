package partition

import (
	"context"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/topology"
)

// refusalShows is how long Health tells of a copy that has failed and is not tried again.
const refusalShows = time.Minute

// Reader moves a work queue's messages to their partitions, for as long as one channel has the queue's lock.
//
// A key has one copy in flight at a time. With more, a full partition could refuse one copy and take the next.
type Reader struct {
	Config
	partitions []topology.Endpoint
	// keyless counts the messages without a key, which the partitions take in turn. Only Forward uses it.
	keyless int
	refusal health.Notice

	mu sync.Mutex
	// lines has an entry for each key with a copy in flight: the messages behind that one.
	lines map[string][]move
}

type move struct {
	delivery *amqp.Delivery
	done     func(moved bool)
}

// Forward moves a message, after the earlier ones with its key. One goroutine calls it, in the order of delivery, and it does not wait.
// A move that fails is tried again until ctx ends. done is then told that the message has not moved, as it is for all behind it.
func (r *Reader) Forward(ctx context.Context, d *amqp.Delivery, key string, done func(moved bool)) {
	digest := r.digestOf(d, key)
	if digest == "" {
		r.forwardKeyless(ctx, move{d, done})
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if line, busy := r.lines[digest]; busy {
		r.lines[digest] = append(line, move{d, done})
		return
	}
	r.lines[digest] = nil
	go r.forwardLine(ctx, digest, move{d, done})
}

// digestOf sends a message that holds a key to that key's partition, even if an edit has changed the message's own.
func (r *Reader) digestOf(d *amqp.Delivery, key string) string {
	if mark, marked := header.HoldMarkFor(r.Plan.Queue, d.Headers); marked {
		return mark.Digest
	}
	if key == "" {
		return ""
	}
	return keyhash.Digest(key)
}

// forwardKeyless waits for no confirm, but keeps the queue's order for as long as no copy fails.
func (r *Reader) forwardKeyless(ctx context.Context, m move) {
	r.keyless = (r.keyless + 1) % len(r.partitions)
	to, sent := r.partitions[r.keyless], make(chan struct{})
	markSent := sync.OnceFunc(func() { close(sent) })
	go func() {
		defer markSent()
		m.done(r.forward(ctx, m.delivery, to, markSent))
	}()
	<-sent
}

func (r *Reader) forwardLine(ctx context.Context, digest string, m move) {
	to := r.partitions[keyhash.Partition(digest, len(r.partitions))]
	for more := true; more; m, more = r.nextOf(digest) {
		m.done(r.forward(ctx, m.delivery, to, nil))
	}
}

func (r *Reader) nextOf(digest string) (_ move, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	line := r.lines[digest]
	if len(line) == 0 {
		delete(r.lines, digest)
		return move{}, false
	}
	r.lines[digest] = line[1:]
	return line[0], true
}

// forward reports false only once ctx has ended.
func (r *Reader) forward(ctx context.Context, d *amqp.Delivery, to topology.Endpoint, sent func()) bool {
	for failures := 1; ctx.Err() == nil; failures++ {
		err := r.Mover.Forward(ctx, d, to, sent)
		if err == nil {
			if failures > 1 {
				r.refusal.Clear(to.Queue)
			}
			return true
		}
		if ctx.Err() != nil {
			break
		}
		wait := r.Retry.After(failures)
		r.noteRefusal(to, err, wait)
		flow.Sleep(wait, ctx.Done())
	}
	return false
}

// noteRefusal logs only the first of the moves that fail together.
func (r *Reader) noteRefusal(to topology.Endpoint, err error, wait time.Duration) {
	r.mu.Lock()
	isFirst := r.Health() == nil
	r.refusal.Raise(to.Queue, fmt.Errorf("messages of queue %q cannot be moved to their partition: %w", r.Plan.Queue, err), wait+refusalShows)
	r.mu.Unlock()
	if isFirst {
		r.Logger.Error("A message cannot be moved to its partition yet, and its key waits", err, nil)
	}
}

// Health returns an error while a partition refuses messages.
func (r *Reader) Health() error { return r.refusal.Err() }
