package scheduler

import (
	"cmp"
	"slices"
	"time"
)

// start follows every event. It starts whatever can start, so that if a message can run, one does.
func (m *machine) start() {
	m.startSuspect()
	if len(m.dirty) > 1 {
		// Queues that share a limit take turns.
		slices.SortStableFunc(m.dirty, func(a, b *Queue) int { return a.lastStart.Compare(b.lastStart) })
	}
	for _, q := range m.dirty {
		for m.startOne(q) {
		}
		q.dirty = false
	}
	m.dirty = m.dirty[:0]
}

// startOne gives a slot to the first that can use one: a call that has begun already, then a new call, then a new message.
func (m *machine) startOne(q *Queue) (started bool) {
	if m.startDueBatch(q) {
		return true
	}
	if !m.hasFreeSlot(q) {
		return false
	}
	if j := q.resuming.first; j != nil {
		m.run(j)
		return true
	}
	if !q.Gated || !m.gate.shut {
		for _, j := range [...]*Job{q.acked.first, q.ahead.first, q.ready.first, q.queued.first} {
			if j != nil && m.mayStart(j) {
				m.run(j)
				return true
			}
		}
	}
	return m.startAwaitedBatch(q)
}

func (m *machine) hasFreeSlot(q *Queue) bool {
	return q.slots < q.Concurrency && (!q.Gated || m.gate.alone == nil)
}

// mayStart reports whether a Queued or Ready job needs nothing but a slot. If it needs only time besides, a tick is set for then.
func (m *machine) mayStart(j *Job) bool {
	q := j.queue()
	if j.state == Queued {
		return !q.orders.paused && (j.Suspect || q.holdingBack < q.Concurrency)
	}
	obstacle, until := m.obstacle(j)
	m.retryAt = earliest(m.retryAt, until)
	return obstacle == noObstacle
}

// obstacle is why a Ready job may not have a call.
type obstacle int

const (
	noObstacle obstacle = iota
	// byPause is a pause of any kind, or a probe that is not due.
	byPause
	// byOtherCalls is a limit on the calls at once: the one probe, the ramp-up, or MaxCalls.
	byOtherCalls
	byRate
)

// obstacle also returns when that ends by itself, or zero if it does not.
func (m *machine) obstacle(j *Job) (obstacle, time.Time) {
	h, o, q := j.handler, &j.handler.outage, j.queue()
	switch {
	case j.call.open:
		return noObstacle, time.Time{}
	case h.MaxCalls > 0 && h.calls >= h.MaxCalls:
		return byOtherCalls, time.Time{}
	case j.acked:
		// Held back by a pause, messages that are acked already would fill the memory.
	case h.paused, q.orders.paused:
		return byPause, time.Time{}
	case o.down && o.running > 0, o.nextProber != nil, o.window > 0 && o.running >= o.window:
		return byOtherCalls, time.Time{}
	case o.down && o.nextProbe.After(m.now):
		return byPause, o.nextProbe
	}
	if next := q.limitFor(h).next(); next.After(m.now) {
		return byRate, next
	}
	return noObstacle, time.Time{}
}

// run gives a slot to a Queued job, which goes to the router, or to a Ready one, which goes to the handler.
func (m *machine) run(j *Job) {
	q := j.queue()
	m.takeSlot(j)
	if j.state == Queued {
		m.holdBack(j)
		m.set(j, Dispatched)
		m.out.dispatched = append(m.out.dispatched, j)
		return
	}
	if h := j.handler; !j.call.open {
		h.calls++
		q.limitFor(h).take(m.now)
		// An acked message's call gets a past generation, so that its result can neither pause the handler nor end a pause.
		if j.call = (call{open: true, generation: h.outage.generation - 1}); !j.acked {
			j.call = h.outage.admit()
		}
	}
	m.set(j, Running)
	m.out.woken = append(m.out.woken, j)
}

// gate lets either any number of ordinary messages have a slot, or one suspect.
type gate struct {
	suspects list
	// slots counts those of the gated queues. alone is the suspect that has the only one, or nil.
	slots int
	alone *Job
	// shut is set while a suspect runs or waits for the others to end. waitingSince is when that wait began, until it has been reported.
	shut         bool
	waitingSince time.Time
}

func (g *gate) enter(j *Job) {
	if g.slots++; j.Suspect {
		g.alone = j
	}
}

func (g *gate) leave(j *Job) {
	if g.slots--; j == g.alone {
		g.alone = nil
	}
}

// startSuspect shuts the gate for the first suspect that may start, and starts it once all slots are free.
func (m *machine) startSuspect() {
	g := &m.gate
	m.endKeptSuspectsTurn()
	if g.alone != nil || g.suspects.first == nil && !g.shut {
		return
	}
	m.touchAll() // A suspect may have ended, and calls that had begun waited for that.
	for j := range g.suspects.all() {
		if !m.mayStart(j) {
			continue
		}
		if j.leavesProbeToOthers() {
			m.letPass(j)
			continue
		}
		if g.slots == 0 {
			g.waitingSince = time.Time{}
			m.run(j)
		} else if !g.shut {
			g.waitingSince = m.now
			m.inspectAt = earliest(m.inspectAt, m.now.Add(shortPatience))
		}
		g.shut = true
		return
	}
	g.shut, g.waitingSince = false, time.Time{}
}

// endKeptSuspectsTurn is for a suspect that awaits its verdict, which may depend on the messages that it keeps waiting.
func (m *machine) endKeptSuspectsTurn() {
	j := m.gate.alone
	if j == nil || j.state != AwaitingVerdict {
		return
	}
	if due := j.since.Add(shortPatience); due.After(m.now) {
		m.retryAt = earliest(m.retryAt, due)
		return
	}
	m.freeSlot(j)
	m.letPass(j)
}

// leavesProbeToOthers keeps a bad suspect from being the only probe of an outage.
func (j *Job) leavesProbeToOthers() bool {
	q := j.queue()
	return j.state == Ready && j.handler.outage.suspectMadeWay && cmp.Or(q.ahead.first, q.ready.first, q.queued.first) != nil
}
