package scheduler

import "time"

const (
	// Patience is how long a message may be in one state before it is overdue. It is overdue again each time that its age doubles.
	Patience = time.Minute
	// shortPatience is that for a suspect or a batch that holds up others while it waits.
	shortPatience = 5 * time.Second
)

// OverdueKind says what is taking long.
type OverdueKind int

const (
	// Stuck is a message that has been in one state for Patience or more.
	Stuck OverdueKind = iota
	// SuspectHeldUp is a suspect that waits for the running calls to end, while no new one starts.
	SuspectHeldUp
	// BatchHeldUp is a batch that has found no slot, and runs all the same.
	BatchHeldUp
)

// Overdue tells of a wait that has no end in sight.
type Overdue struct {
	Kind               OverdueKind
	Queue, Handler, ID string
	State              State
	Age                time.Duration
	// Behind counts the later messages of the key that wait for this one.
	Behind int
}

// canStick reports whether the end of a state is up to the handler, other middleware or the broker.
func (s State) canStick() bool {
	return s == Dispatched || s == Running || s == AwaitingVerdict || s == Moving || s == Settling
}

// watch makes sure that a tick comes by the time that j can be overdue.
func (m *machine) watch(j *Job) {
	if m.onOverdue != nil && j.state.canStick() {
		m.inspectAt = earliest(m.inspectAt, j.since.Add(Patience<<j.notices))
	}
}

func (m *machine) inspect() {
	m.inspectAt = time.Time{}
	if g := &m.gate; !g.waitingSince.IsZero() {
		if due := g.waitingSince.Add(shortPatience); due.After(m.now) {
			m.inspectAt = due
		} else {
			g.waitingSince = time.Time{}
			m.report(Overdue{Kind: SuspectHeldUp, Age: shortPatience}, g.suspects.first)
		}
	}
	for _, q := range m.queues {
		for j := range q.jobs {
			if age := m.now.Sub(j.since); j.state.canStick() && age >= Patience<<j.notices {
				for age >= Patience<<j.notices {
					j.notices++
				}
				m.report(Overdue{Kind: Stuck, Age: age}, j)
			}
			m.watch(j)
		}
	}
}

func (m *machine) report(overdue Overdue, j *Job) {
	if m.onOverdue == nil || j == nil {
		return
	}
	q := j.queue()
	if overdue.Queue, overdue.ID, overdue.State = q.Name, j.ID, j.state; q.handler != nil {
		overdue.Handler = q.handler.Name
	}
	for next := j.links[inKey].next; next != nil; next = next.links[inKey].next {
		overdue.Behind++
	}
	tell := m.onOverdue
	m.out.notices = append(m.out.notices, func() { tell(overdue) })
}

func (q *Queue) jobs(yield func(*Job) bool) {
	for _, s := range q.sources {
		for j := range s.jobs.all() {
			if !yield(j) {
				return
			}
		}
	}
}

// Status is what a queue is doing at one moment.
type Status struct {
	// Handler is empty until a message has reached the middleware.
	Queue, Handler string
	// HandlerPaused is a pause of the handler by hand, and QueuePaused one that was ordered for the queue.
	HandlerPaused, QueuePaused bool
	// Outage is nil unless the handler's dependency is taken to be down.
	Outage *OutageStatus
	// RateLimit is the limit in force, or 0. WaitsForRate is set if that is what holds back the next call.
	RateLimit    float64
	WaitsForRate bool
	// HandlerLimit is the handler's whole limit, of which RateLimit can be a share.
	HandlerLimit float64

	// Messages counts the messages in each State.
	Messages [stateCount]int
	// Calls counts the messages that are with the handler. Succeeded and Failed count the calls that have ended.
	Calls             int
	Succeeded, Failed uint64
	// Oldest is the message that has been longest in a state that can stick, or nil. It is stuck if its age is Patience or more.
	Oldest *MessageStatus
}

// OutageStatus describes an outage. Err and ProbeID are those of the latest call that failed.
type OutageStatus struct {
	Since, NextProbe time.Time
	Err              error
	ProbeID          string
}

// MessageStatus says since when a message has been in its state.
type MessageStatus struct {
	ID    string
	State State
	Since time.Time
}

func (m *machine) status(q *Queue) Status {
	s := Status{
		Queue: q.Name, QueuePaused: q.orders.paused, RateLimit: q.orders.limit.perSecond, Messages: q.count,
		Calls: q.count[Running] + q.count[Batched] + q.count[AwaitingVerdict], Succeeded: q.succeeded, Failed: q.failed,
	}
	s.Messages[Gone] = 0
	if h := q.handler; h != nil {
		s.Handler, s.HandlerPaused, s.RateLimit = h.Name, h.paused, q.limitFor(h).perSecond
		s.HandlerLimit = h.RateLimit
		if o := &h.outage; o.down {
			s.Outage = &OutageStatus{Since: o.since, NextProbe: o.nextProbe, Err: o.err, ProbeID: o.probeID}
		}
	}
	for j := range q.jobs {
		if j.state == Ready && !s.WaitsForRate {
			obstacle, _ := m.obstacle(j)
			s.WaitsForRate = obstacle == byRate
		}
		if j.state.canStick() && (s.Oldest == nil || j.since.Before(s.Oldest.Since)) {
			s.Oldest = &MessageStatus{ID: j.ID, State: j.state, Since: j.since}
		}
	}
	return s
}

// Load is what a subscriber needs to know to choose a prefetch, and the moment at which to close a channel.
type Load struct {
	Demand Demand
	// Jobs counts a source's messages. Of those, Calling are in a call that has not acked them, and Kept await a verdict.
	Jobs, Calling, Kept, SetAside int
	// Changed is closed when the demand changes and, while that is not All or the source has stopped, when the rest does.
	Changed <-chan struct{}
}

func (s *Source) load() Load {
	load := Load{Demand: s.queue.demand()}
	for j := range s.jobs.all() {
		load.Jobs++
		switch {
		case j.state == AwaitingVerdict:
			load.Kept++
		case j.setAside:
			load.SetAside++
		case !j.acked && (j.call.open || j.hasSlot && j.state == Settling):
			load.Calling++
		}
	}
	return load
}
