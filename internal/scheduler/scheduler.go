package scheduler

import (
	"slices"
	"sync"
	"time"

	"github.com/spillway/spillway/internal/flow"
)

// Scheduler drives the machine for all the queues of a preset. It has no goroutine:
// whoever brings an event carries out its actions. It is safe for concurrent use, as are its queues, sources and handlers.
type Scheduler struct {
	clock flow.Clock

	mu sync.Mutex
	machine
	// tickAt is when the timer fires, or zero.
	tickAt     time.Time
	stopTimer  func() bool
	announcing bool
	nextEvent  signal
}

// signal wakes all that wait for something, and allocates nothing while none does. It is used with the Scheduler's lock.
type signal struct{ fired chan struct{} }

// next returns a channel that the next fire closes.
func (s *signal) next() <-chan struct{} {
	if s.fired == nil {
		s.fired = make(chan struct{})
	}
	return s.fired
}

func (s *signal) fire() {
	if s.fired != nil {
		close(s.fired)
		s.fired = nil
	}
}

// New returns a Scheduler. onOverdue may be nil, and may call the Scheduler.
func New(clock flow.Clock, onOverdue func(Overdue)) *Scheduler {
	return &Scheduler{clock: clock, machine: machine{orders: map[string]*orders{}, onOverdue: onOverdue}}
}

// Standalone is a scheduler for middleware that runs without the preset: one handler, and any number of messages at once.
// Each call of enter returns a new job that has entered.
func Standalone(config HandlerConfig) (enter func() *Job) {
	s := New(flow.SystemClock{}, nil)
	source, handler := s.NewQueue(QueueConfig{Concurrency: Unlimited}).Open(0), s.NewHandler(config)
	return func() *Job {
		j := new(Job)
		source.Enter(j, handler, "")
		return j
	}
}

// lock begins an event, and unlock ends it.
func (s *Scheduler) lock() {
	s.mu.Lock()
	s.now = s.clock.Now()
}

func (s *Scheduler) unlock() { s.unlockAndTake(false) }

// unlockAndTake can leave one of the dispatched jobs to the caller's goroutine, which saves starting another.
func (s *Scheduler) unlockAndTake(take bool) (taken Carrier) {
	s.start()
	out := &s.out
	for _, j := range out.dispatched {
		switch {
		case j.Carrier == nil:
			out.woken = append(out.woken, j)
		case take && taken == nil:
			taken = j.Carrier
		default:
			go carry(j.Carrier)
		}
	}
	for _, j := range out.woken {
		j.wake.fire()
	}
	for _, q := range out.changed {
		q.changed.fire()
	}
	s.nextEvent.fire()
	clear(out.dispatched)
	clear(out.woken)
	out.dispatched, out.woken, out.changed = out.dispatched[:0], out.woken[:0], out.changed[:0]
	s.setTimer()
	s.announceAll()
	s.mu.Unlock()
	return taken
}

func carry(c Carrier) {
	for c != nil {
		c = c.Carry()
	}
}

func (s *Scheduler) setTimer() {
	next := s.nextTick()
	if next.Equal(s.tickAt) {
		return
	}
	if !s.tickAt.IsZero() {
		s.stopTimer()
	}
	if s.tickAt = next; !next.IsZero() {
		s.stopTimer = s.clock.AfterFunc(next.Sub(s.now), func() {
			s.lock()
			defer s.unlock()
			if s.tickAt.Equal(next) {
				s.tickAt = time.Time{}
			}
			s.tick()
		})
	}
}

// announceAll calls the notices without the lock. One goroutine at a time does so, which keeps their order.
func (s *Scheduler) announceAll() {
	if s.announcing {
		return
	}
	s.announcing = true
	for len(s.out.notices) > 0 {
		notice := s.out.notices[0]
		s.out.notices = s.out.notices[1:]
		s.mu.Unlock()
		notice()
		s.mu.Lock()
	}
	s.announcing = false
}

// Close ends the watch for overdue messages. Calls that still run can end as usual.
func (s *Scheduler) Close() {
	s.lock()
	defer s.unlock()
	s.onOverdue, s.inspectAt = nil, time.Time{}
}

// NewQueue adds a queue, until its Close.
func (s *Scheduler) NewQueue(config QueueConfig) *Queue {
	s.lock()
	defer s.unlock()
	q := s.addQueue(config)
	q.scheduler = s
	return q
}

// NewHandler returns a handler that lets all calls through.
func (s *Scheduler) NewHandler(config HandlerConfig) *Handler {
	return &Handler{HandlerConfig: config, scheduler: s, limit: rateLimit{perSecond: config.RateLimit}}
}

// Status returns that of every queue.
func (s *Scheduler) Status() []Status {
	s.lock()
	defer s.unlock()
	all := make([]Status, 0, len(s.queues))
	for _, q := range s.queues {
		if !q.closed {
			all = append(all, s.status(q))
		}
	}
	return all
}

// AtRest reports whether every message waits for time to pass, for a verdict or for an order. The channel is closed at the next event.
func (s *Scheduler) AtRest() (_ bool, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !slices.ContainsFunc(s.queues, func(q *Queue) bool { return q.underWay() > 0 }), s.nextEvent.next()
}

// PauseQueue stops or restarts the calls for the queues of this name, also for those that are yet to be added.
func (s *Scheduler) PauseQueue(name string, paused bool) {
	s.lock()
	defer s.unlock()
	s.order(name, func(o *orders) { o.paused = paused })
}

// LimitQueue gives the queues of this name one rate limit in place of their handlers'. 0 lifts that, and infinity means no limit at all.
func (s *Scheduler) LimitQueue(name string, perSecond float64) {
	s.lock()
	defer s.unlock()
	s.order(name, func(o *orders) { o.limit.perSecond = perSecond })
}

// ParkProbeOf is [Handler.ParkProbe] for the handlers of the queues of this name.
func (s *Scheduler) ParkProbeOf(name string) (found bool) {
	s.lock()
	defer s.unlock()
	for _, q := range s.queues {
		if q.Name == name && !q.closed && q.handler != nil && s.parkProbe(q.handler) {
			found = true
		}
	}
	return found
}

// Pause lets no further call begin until Resume. It reports whether a message has ever reached the handler.
func (h *Handler) Pause() (seen bool) {
	h.scheduler.lock()
	defer h.scheduler.unlock()
	h.scheduler.pause(h)
	return h.seen
}

// Resume ends a pause by hand, and an outage.
func (h *Handler) Resume() {
	h.scheduler.lock()
	defer h.scheduler.unlock()
	h.scheduler.resume(h)
}

// ParkProbe makes the next probe due now, and has it parked if it fails. It reports false if there is no outage.
func (h *Handler) ParkProbe() bool {
	h.scheduler.lock()
	defer h.scheduler.unlock()
	return h.scheduler.parkProbe(h)
}

// Open adds a source that brings up to prefetch messages at once, or any number if that is 0.
func (q *Queue) Open(prefetch int) *Source {
	q.scheduler.lock()
	defer q.scheduler.unlock()
	return q.scheduler.open(q, prefetch)
}

// Close removes the queue from the status. Its calls can end as usual, and messages that outer middleware has acked still get theirs.
func (q *Queue) Close() {
	q.scheduler.lock()
	defer q.scheduler.unlock()
	q.closed = true
}

// Count returns how many of the queue's messages are in these states.
func (q *Queue) Count(states ...State) (count int) {
	q.scheduler.mu.Lock()
	defer q.scheduler.mu.Unlock()
	for _, state := range states {
		count += q.count[state]
	}
	return count
}

// Jobs returns the queue's messages.
func (q *Queue) Jobs() []*Job {
	q.scheduler.mu.Lock()
	defer q.scheduler.mu.Unlock()
	return slices.Collect(q.jobs)
}

// Load returns that of a queue with no source, which is only its demand.
func (q *Queue) Load() Load { return (&Source{queue: q}).Load() }

// Load returns what the source has in hand.
func (s *Source) Load() Load {
	q := s.queue
	q.scheduler.mu.Lock()
	defer q.scheduler.mu.Unlock()
	load := s.load()
	load.Changed = q.changed.next()
	return load
}

// Arrive puts a job in line for the router. It reports false if the source has stopped.
func (s *Source) Arrive(j *Job) bool {
	scheduler := s.queue.scheduler
	scheduler.lock()
	defer scheduler.unlock()
	return scheduler.arrive(s, j)
}

// Stop lets no more of the source's messages start, and returns those that the router has not got, in their order of arrival.
func (s *Source) Stop() []*Job {
	scheduler := s.queue.scheduler
	scheduler.lock()
	defer scheduler.unlock()
	return scheduler.stop(s)
}

// Recall takes out the messages that wait behind the first of this key and are wanted, and returns them in their order.
func (s *Source) Recall(key string, wanted func(*Job) bool) []*Job {
	scheduler := s.queue.scheduler
	scheduler.lock()
	defer scheduler.unlock()
	return scheduler.recall(s, key, wanted)
}

// Enter says that a job has reached the middleware of this handler, which knows the message by this ID. [Job.Exit] must follow.
// A job that has not arrived, or has left, is taken in with no slot.
func (s *Source) Enter(j *Job, h *Handler, id string) {
	scheduler := s.queue.scheduler
	scheduler.lock()
	defer scheduler.unlock()
	scheduler.enter(s, j, h)
	j.ID, j.inPipeline = id, true
}
