// Package scheduler decides which message runs next, and knows why each other one does not.
//
// Its core is a state machine with no AMQP, no goroutine and no clock: an event and the time go in, and actions come out.
// machine.go has the events, and start.go the one rule that follows each of them. A Scheduler puts a mutex and a timer around the machine.
package scheduler

import (
	"slices"
	"time"
)

type machine struct {
	// now is the time of the current event. out collects what the event has led to.
	now time.Time
	out actions

	queues []*Queue
	orders map[string]*orders
	shares shares
	// dirty holds the queues in which the current event may have let something start.
	dirty []*Queue
	gate  gate

	// backingOff is in the order of the jobs' until.
	backingOff list
	// retryAt is the earliest time for which a start waits, and inspectAt that at which a job can be overdue. Either may be zero.
	retryAt, inspectAt time.Time
	onOverdue          func(Overdue)
}

// actions is what the machine asks of whoever drives it.
type actions struct {
	// dispatched jobs are to be handed to the router, and woken ones have something new to see in their state.
	dispatched, woken []*Job
	// changed queues have another Load.
	changed []*Queue
	// notices are to be called in order, and may lead to further events.
	notices []func()
}

// addQueue also forgets the queues that are closed and empty.
func (m *machine) addQueue(config QueueConfig) *Queue {
	isDone := func(q *Queue) bool { return q.closed && q.size() == 0 }
	for _, q := range m.queues {
		if q.handler != nil && isDone(q) {
			q.handler.queues = slices.DeleteFunc(q.handler.queues, isDone)
		}
	}
	q := &Queue{QueueConfig: config, orders: m.ordersFor(config.Name), keys: map[string]list{}}
	m.queues = append(slices.DeleteFunc(m.queues, isDone), q)
	return q
}

func (m *machine) open(q *Queue, prefetch int) *Source {
	s := &Source{queue: q, prefetch: prefetch, jobs: list{through: inSource}}
	q.sources = append(slices.DeleteFunc(q.sources, func(old *Source) bool { return old.stopped && old.size == 0 }), s)
	return s
}

// stop ends a source's intake. It returns the jobs that the router has not got, and ends the waits of those that it has.
func (m *machine) stop(s *Source) (returned []*Job) {
	s.stopped = true
	m.touch(s.queue)
	for j := range s.jobs.all() {
		switch {
		case j.state == Waiting, j.state == Queued:
			returned = append(returned, j)
			m.leave(j)
		case j.state == Collecting:
			m.flush(j.batch)
		case !j.acked:
			m.withdraw(j)
		}
	}
	return returned
}

// recall takes out the source's jobs that wait for this key and are wanted, and returns them in their order.
func (m *machine) recall(s *Source, key string, wanted func(*Job) bool) (recalled []*Job) {
	line := s.queue.keys[key]
	for j := range line.all() {
		if j.source == s && j.state == Waiting && wanted(j) {
			recalled = append(recalled, j)
			m.leave(j)
		}
	}
	return recalled
}

// arrive reports false if the source has stopped.
func (m *machine) arrive(s *Source, j *Job) bool {
	if s.stopped {
		return false
	}
	m.add(s, j)
	if s.queue.joinKey(j) {
		m.enqueue(j, Queued, &s.queue.queued, false)
	} else {
		m.set(j, Waiting)
	}
	return true
}

func (m *machine) add(s *Source, j *Job) {
	if j.source == nil {
		j.source = s
	}
	s.jobs.insertAfter(s.jobs.last, j)
	s.size++
}

// enter is the message's reaching the middleware, which knows its handler.
// A job that has not arrived, or that outer middleware has acked already, walks in here.
func (m *machine) enter(s *Source, j *Job, h *Handler) {
	if j.state == Gone {
		m.add(s, j)
		m.holdBack(j)
		j.walkIn = true
		m.set(j, Dispatched)
	}
	j.handler = h
	if q := s.queue; q.handler == nil {
		q.handler, h.queues, h.seen = h, append(h.queues, q), true
		m.shares.limit(h)
		m.announce(h, Result{})
	}
}

// request asks for a call. The job ends up Running or, if its source stops first, Settling.
func (m *machine) request(j *Job, acked, first bool) {
	j.acked = acked
	// A suspect that has just been dispatched keeps its turn, or the next suspect's crash would be charged to it.
	first = first || j.Suspect && j.state == Dispatched
	switch q := j.queue(); {
	case j.state == Gone, j.state == Running:
	case j.source.stopped && !acked:
		m.set(j, Settling)
	case j.call.open:
		m.enqueue(j, Ready, &q.resuming, false)
	case acked:
		m.enqueue(j, Ready, &q.acked, false)
	case j.Ahead && !first:
		m.enqueue(j, Ready, &q.ahead, false)
	default:
		m.enqueue(j, Ready, &q.ready, first)
	}
}

// finish ends the job's call. The job keeps its slot until it waits or leaves, so that its outputs stay in order.
func (m *machine) finish(j *Job, result Result) Ruling {
	c := j.call
	if !c.open {
		return Charge
	}
	m.closeCall(j)
	m.set(j, Settling)
	if result.Evidence == Succeeded {
		j.queue().succeeded++
	} else {
		j.queue().failed++
	}
	ruling := m.judge(j, c, result)
	if j.madeWay = ruling == MakeWay; ruling != Charge {
		j.busy = 0
	}
	switch o := &j.handler.outage; ruling {
	case WaitFirst:
		o.nextProber = j
	case MakeWay:
		j.Ahead, o.suspectMadeWay = false, j.Suspect
	}
	return ruling
}

// closeCall also ends what the call still waits for, as it can when middleware has returned ahead of its handler.
func (m *machine) closeCall(j *Job) {
	m.withdraw(j)
	m.dropBatch(j)
	if !j.call.open {
		return
	}
	m.release(j)
	j.call = call{}
	if j.handler.calls--; j.handler.MaxCalls > 0 {
		m.touchHandler(j.handler)
	}
}

// Backoff says what a job's wait is for.
type Backoff int

const (
	// BetweenAttempts counts toward the consumer timeout of the message. Unless the queue is ordered, the wait holds back the next message.
	BetweenAttempts Backoff = iota
	// BeforeRequeue holds back the next message too, but ends the round and is not charged.
	BeforeRequeue
	// Postponed is not charged, and holds back nothing but the message's key.
	Postponed
)

// lastingPostponement is the wait from which postponed messages must not fill the prefetch.
const lastingPostponement = 500 * time.Millisecond

// backOff frees the job's slot for a time. The job is Settling again when the time is over or its source stops.
// It reports false for a job that can have no backoff.
func (m *machine) backOff(j *Job, wait time.Duration, kind Backoff) bool {
	if j.state == Gone || j.source.stopped && !j.acked {
		return false
	}
	m.rest(j, kind)
	// A larger prefetch would return more messages than the next consumer takes, which reorders an ordered quorum queue.
	if kind == Postponed && wait >= lastingPostponement && !j.queue().Ordered {
		m.setAside(j)
	}
	j.until = m.now.Add(wait)
	previous := m.backingOff.last
	for previous != nil && previous.until.After(j.until) {
		previous = previous.links[inLine].previous
	}
	m.backingOff.insertAfter(previous, j)
	j.line = &m.backingOff
	return true
}

// rest is a backoff with no end of its own.
func (m *machine) rest(j *Job, kind Backoff) {
	m.set(j, BackingOff)
	m.freeSlot(j)
	if j.backoffIsBusy = kind == BetweenAttempts; !j.backoffIsBusy {
		j.busy = 0
	}
	if kind == Postponed {
		m.letPass(j)
	}
}

// withdraw ends a wait before its time.
func (m *machine) withdraw(j *Job) {
	if j.state == Collecting {
		m.leaveBatch(j)
	} else if j.state != Ready && j.state != BackingOff {
		return
	}
	m.set(j, Settling)
	m.out.woken = append(m.out.woken, j)
}

// awaitVerdict is for a message that the handler has kept. It holds up nothing but its own key, but a suspect stays alone
// for shortPatience: the work that may crash the process is still going on.
func (m *machine) awaitVerdict(j *Job) {
	if j.state == Running || j.state == Settling && j.call.open {
		m.keepProbe(j)
		m.release(j)
		m.set(j, AwaitingVerdict)
		m.makeWay(j)
	}
}

// move lets the next message start while the broker confirms the copy. A suspect stays alone until it is settled.
func (m *machine) move(j *Job) {
	if j.state == Settling || j.state == Dispatched {
		m.set(j, Moving)
		m.makeWay(j)
	}
}

func (m *machine) makeWay(j *Job) {
	if !j.Suspect {
		m.freeSlot(j)
		m.letPass(j)
	}
}

// setAside is for a message that will stay unsettled for long. Its subscriber should make room beside it.
func (m *machine) setAside(j *Job) {
	if j.state != Gone {
		j.setAside = true
		m.letPass(j)
		// With a prefetch of one, no other message could be the probe.
		if h := j.handler; h != nil && h.outage.down {
			h.outage.probeKept = true
			m.touchHandler(h)
		}
		m.out.changed = append(m.out.changed, j.queue())
	}
}

// redispatch has the router get the message again, ahead of the others. It reports false if the source has stopped.
func (m *machine) redispatch(j *Job) bool {
	if j.state == Gone || j.source.stopped {
		return false
	}
	m.letPass(j)
	m.enqueue(j, Queued, &j.queue().queued, true)
	return true
}

// leave gives up all that the job holds.
func (m *machine) leave(j *Job) {
	if j.state == Gone {
		return
	}
	m.closeCall(j)
	m.set(j, Gone)
	m.freeSlot(j)
	m.letPass(j)
	j.source.jobs.remove(j)
	j.source.size--
	if next := j.queue().leaveKey(j); next != nil {
		m.enqueue(next, Queued, &j.queue().queued, false)
	}
	j.inKeyLine = false
	m.out.woken = append(m.out.woken, j)
}

// tick is the passing of time.
func (m *machine) tick() {
	for j := m.backingOff.first; j != nil && !j.until.After(m.now); j = m.backingOff.first {
		m.withdraw(j)
	}
	if !m.retryAt.IsZero() && !m.retryAt.After(m.now) {
		m.retryAt = time.Time{}
		m.touchAll()
	}
	if !m.inspectAt.IsZero() && !m.inspectAt.After(m.now) {
		m.inspect()
	}
}

// nextTick returns when tick has something to do, or zero.
func (m *machine) nextTick() time.Time {
	next := earliest(m.retryAt, m.inspectAt)
	if j := m.backingOff.first; j != nil {
		return earliest(next, j.until)
	}
	return next
}

// earliest takes a zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// set is the one place where a job's state changes. It takes the job out of the line that it was in.
func (m *machine) set(j *Job, state State) {
	q := j.queue()
	if j.line != nil {
		j.line.remove(j)
		j.line = nil
	}
	if h := j.handler; h != nil && h.outage.nextProber == j {
		h.outage.nextProber = nil
		m.touchHandler(h)
	}
	q.count[j.state]--
	q.count[state]++
	j.busy = j.busyAt(m.now)
	j.state, j.since, j.notices = state, m.now, 0
	m.touch(q)
	m.watch(j)
	if j.source.stopped || q.demand() != All {
		m.out.changed = append(m.out.changed, q)
	}
}

// enqueue puts a job into a line. All suspects share one line, since they take turns across queues.
func (m *machine) enqueue(j *Job, state State, line *list, first bool) {
	m.set(j, state)
	m.freeSlot(j)
	if j.Suspect {
		line = &m.gate.suspects
	}
	if j.line = line; first {
		line.insertAfter(nil, j)
	} else {
		line.insertAfter(line.last, j)
	}
}

func (m *machine) takeSlot(j *Job) {
	q := j.queue()
	j.hasSlot, q.lastStart = true, m.now
	if q.slots++; q.Gated {
		m.gate.enter(j)
	}
}

func (m *machine) freeSlot(j *Job) {
	q := j.queue()
	if q.Ordered {
		m.letPass(j)
	}
	if !j.hasSlot {
		return
	}
	j.hasSlot = false
	if q.slots--; q.Gated {
		m.gate.leave(j)
	}
}

func (m *machine) holdBack(j *Job) {
	j.holdsBack = true
	j.queue().holdingBack++
}

// letPass lets the next message go to the router while j is unsettled.
func (m *machine) letPass(j *Job) {
	if j.holdsBack {
		j.holdsBack = false
		j.queue().holdingBack--
		m.touch(j.queue())
	}
}

func (m *machine) touch(q *Queue) {
	if !q.dirty {
		q.dirty, m.dirty = true, append(m.dirty, q)
	}
}

func (m *machine) touchAll() {
	for _, q := range m.queues {
		m.touch(q)
	}
}
