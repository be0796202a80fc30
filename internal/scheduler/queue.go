package scheduler

import (
	"math"
	"time"
)

// Unlimited is the concurrency of a queue whose subscriber decides by itself how many messages it hands over.
const Unlimited = math.MaxInt

// QueueConfig describes one subscription's messages.
type QueueConfig struct {
	// Name is that of the work queue. Queues with one name obey the same orders.
	Name string
	// Concurrency is the number of slots.
	Concurrency int
	// Ordered lets other keys overtake a message that waits.
	Ordered bool
	// Gated queues start nothing while a suspect runs.
	Gated bool
}

// Queue is the messages of one subscription, which all go to one handler.
type Queue struct {
	QueueConfig
	scheduler *Scheduler
	orders    *orders
	// handler is nil until the first message has reached the middleware.
	handler *Handler
	sources []*Source

	keys map[string]list
	// These lines are served in this order. resuming holds the jobs that wait for a slot in the middle of a call.
	resuming, acked, ahead, ready, queued list
	batches                               []*batch

	slots, holdingBack, runningBatches int
	count                              [stateCount]int
	succeeded, failed                  uint64
	lastStart                          time.Time
	dirty, closed                      bool

	// changed belongs to the Scheduler, which fires it when the queue's Load has changed.
	changed signal
}

// Source is the messages that one channel has brought to a queue. They go back to the broker together.
type Source struct {
	queue    *Queue
	prefetch int
	jobs     list
	size     int
	stopped  bool
}

// isFull reports whether the broker can send nothing more until one of the jobs is settled.
func (s *Source) isFull() bool { return s.prefetch > 0 && s.size >= s.prefetch }

// orders is what an operator has decided for the queues of one name.
type orders struct {
	paused bool
	// limit, if it has a rate, takes the place of the handler's.
	limit rateLimit
}

// capacity returns how many messages the broker lets the queue have at once, or 0 if that is not known.
func (q *Queue) capacity() (capacity int) {
	for _, s := range q.sources {
		if !s.stopped {
			capacity += s.prefetch
		}
	}
	return capacity
}

func (q *Queue) size() (jobs int) {
	for _, count := range q.count[Waiting:] {
		jobs += count
	}
	return jobs
}

// underWay counts the jobs whose next event will come by itself. A batch counts once.
func (q *Queue) underWay() int {
	return q.count[Dispatched] + q.count[Running] + q.count[Settling] + q.count[Moving]
}

func (q *Queue) limitFor(h *Handler) *rateLimit {
	if q.orders.limit.perSecond > 0 {
		return &q.orders.limit
	}
	return &h.limit
}

// Demand is how many messages a queue can use, so that its subscriber can leave the rest to other processes.
type Demand int

const (
	// All is as many as the prefetch allows.
	All Demand = iota
	// One is the probe of an outage. The prefetch shrinks only once a probe has failed.
	One
	// None is a pause by hand.
	None
)

func (q *Queue) demand() Demand {
	switch h := q.handler; {
	case q.orders.paused, h != nil && h.paused:
		return None
	case h != nil && h.outage.down && h.outage.failedProbes > 0 && !h.outage.probeKept:
		return One
	}
	return All
}

// joinKey puts j at the end of its key's line, and reports whether it is first.
// The line outlives a source, so a redelivery also waits for a call that still runs from before a reconnect.
func (q *Queue) joinKey(j *Job) (first bool) {
	if j.Key == "" {
		return true
	}
	line := q.keys[j.Key]
	line.through, j.inKeyLine = inKey, true
	line.insertAfter(line.last, j)
	q.keys[j.Key] = line
	return line.first == j
}

// leaveKey returns the job that has become the first of its key, or nil.
func (q *Queue) leaveKey(j *Job) (next *Job) {
	if !j.inKeyLine {
		return nil
	}
	line := q.keys[j.Key]
	wasFirst := line.first == j
	if line.remove(j); line.first == nil {
		delete(q.keys, j.Key)
		return nil
	}
	if q.keys[j.Key] = line; wasFirst {
		return line.first
	}
	return nil
}
