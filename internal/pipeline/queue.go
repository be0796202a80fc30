package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/mover"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/topology"
)

// faultShows is how long Health tells of a fault that has not been seen again.
const faultShows = time.Minute

// Mover makes a confirmed copy, and returns the names of any headers that it had to leave out.
type Mover interface {
	Move(ctx context.Context, c mover.Copy) (dropped string, _ error)
}

// Queue is what the deliveries from one queue share. It is safe for concurrent use.
type Queue struct {
	*topology.Plan
	mover  Mover
	logger watermill.LoggerAdapter

	stuck, earlyReturn health.Notice
	// lastingRefusal is no fault of health. It spares messages the wait for a queue that is full.
	lastingRefusal health.Notice
	timeouts       timeouts
	renewing       atomic.Bool
	warnReordered  sync.Once
	// sources has a *scheduler.Source for each *handler that gets the queue's messages from a subscriber other than Spillway's.
	sources   sync.Map
	newSource sync.Mutex

	// RenewsEarly is set, before the first delivery, by an intake that cannot renew what it has prefetched when it stops.
	RenewsEarly bool
}

// NewQueue returns the Queue of a plan.
func NewQueue(plan *topology.Plan, mover Mover, logger watermill.LoggerAdapter) *Queue {
	return &Queue{Plan: plan, mover: mover, logger: logger}
}

// sourceFor is for a subscriber that decides by itself when a message goes to the router, and has up to capacity with it at once.
func (q *Queue) sourceFor(h *handler, s *scheduler.Scheduler, capacity int) *scheduler.Source {
	source, ok := q.sources.Load(h)
	if !ok {
		q.newSource.Lock()
		defer q.newSource.Unlock()
		if source, ok = q.sources.Load(h); !ok {
			source = s.NewQueue(scheduler.QueueConfig{Name: q.Queue, Concurrency: scheduler.Unlimited}).Open(capacity)
			q.sources.Store(h, source)
		}
	}
	return source.(*scheduler.Source)
}

// Health returns an error if a message is stuck, or if the broker cuts waits short.
func (q *Queue) Health() error { return errors.Join(q.stuck.Err(), q.earlyReturn.Err()) }

// id names the message to an operator. One that Watermill has not published has no UUID.
func (d *Delivery) id() string { return cmp.Or(d.Message.UUID, d.Raw.MessageId) }

// RawID is id for a delivery that has not been decoded.
func (d *Delivery) RawID() string {
	uuid, _ := d.Raw.Headers[amqp.DefaultMessageUUIDHeaderKey].(string)
	return cmp.Or(uuid, d.Raw.MessageId)
}

// ClearStuck ends what NoteStuck has said of this message.
func (q *Queue) ClearStuck(id string) { q.stuck.Clear(id) }

// NoteStuck is for a message that can be neither handled nor moved, and is tried again after wait.
func (q *Queue) NoteStuck(id, problem string, cause error, wait time.Duration) {
	source := "another Pub/Sub"
	if q.Queue != "" {
		source = fmt.Sprintf("queue %q", q.Queue)
	}
	q.stuck.Raise(id, fmt.Errorf("message %q of %s %s: %w", text.Cut(id, 255), source, problem, guard.Loggable(cause)), wait+faultShows)
}
