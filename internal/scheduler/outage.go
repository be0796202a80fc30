package scheduler

import (
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// After an outage, firstWindow calls may run at once. Each success allows one more, and at fullWindow the limit is lifted.
const firstWindow, fullWindow = 2, 256

// Evidence is what a call has shown about the handler's dependency.
type Evidence int

const (
	// Nothing is shown by a call that was interrupted or postponed, or that failed for a reason of the message's own.
	Nothing Evidence = iota
	// Requeued is a call that has asked for its message again. It shows nothing either, but ParkProbe counts it as a failure.
	Requeued
	// Succeeded shows that the dependency is up.
	Succeeded
	// Failed is a plain error, which may be the dependency's fault or the message's.
	Failed
	// Unavailable is the handler's word that the dependency is down.
	Unavailable
)

// Result is how a call ended.
type Result struct {
	Evidence Evidence
	Message  *message.Message
	Err      error
	// RetryAfter is the wait that Err asks for, which no probe cuts short.
	RetryAfter time.Duration

	// CanMakeWay is true if other messages can get ahead of this one. Otherwise its plain errors begin no outage.
	CanMakeWay bool
	// FirstFailure is true if the message has never failed before. Only first failures count as a run,
	// since the retries of scattered failures do come in a row.
	FirstFailure bool
	// ProbedAt is when the message last failed as a probe, if it ever did.
	ProbedAt time.Time
}

// Ruling is what to do with a message after a call.
type Ruling int

const (
	// Charge counts the call as an attempt.
	Charge Ruling = iota
	// Wait does not count the call: the message asks for another.
	Wait
	// WaitFirst is Wait at the front of the line.
	WaitFirst
	// MakeWay does not count the call either. The message goes behind the others, and the next one is the probe.
	MakeWay
	// Park gives up on the message, as ParkProbe has asked.
	Park
)

// outage pauses a handler while its dependency is down, and lets one message at a time find out whether it is back.
type outage struct {
	down bool
	// generation changes when an outage begins or ends, which makes the results of running calls stale.
	generation uint64
	// running counts this generation's limited calls. window is the ramp-up's limit on them, or 0 once that is over.
	running, window int

	failedInARow int
	lastSuccess  time.Time

	since, nextProbe time.Time
	failedProbes     int
	// probeKept is set once a message awaits its verdict as the probe, or is set aside, after which one message is not enough to probe with.
	probeKept, parkProbe bool
	// suspectMadeWay gives the next probe to an ordinary message, although suspects go first.
	suspectMadeWay bool
	// nextProber keeps the next probe for a job that has been told to wait first, until that job has asked again.
	nextProber *Job
	// err and probeID are those of the latest call that failed.
	err     error
	probeID string
}

func (m *machine) setDown(h *Handler, down bool, cause Result) {
	h.outage = outage{
		down: down, generation: h.outage.generation + 1, window: firstWindow, lastSuccess: h.outage.lastSuccess,
		since: m.now, nextProbe: m.now.Add(h.Probes.After(1)),
	}
	m.announce(h, cause)
}

func (o *outage) admit() call {
	c := call{open: true, generation: o.generation, limited: o.window > 0, probe: o.down}
	if c.limited {
		o.running++
	}
	return c
}

// release lets another call take the place of j's as the probe or in the ramp-up. The result of j's call still counts.
func (m *machine) release(j *Job) {
	if h := j.handler; j.call.limited && j.call.generation == h.outage.generation {
		h.outage.running--
		m.touchHandler(h)
	}
	j.call.limited = false
}

// keepProbe is for a probe whose verdict may be long in coming. The next probe does not wait for it.
func (m *machine) keepProbe(j *Job) {
	if h := j.handler; j.call.probe && j.call.generation == h.outage.generation {
		h.outage.probeKept, h.outage.nextProbe = true, m.now.Add(h.Probes.After(h.outage.failedProbes+1))
	}
}

// judge draws the conclusions from a call that has ended.
func (m *machine) judge(j *Job, c call, result Result) Ruling {
	h, o := j.handler, &j.handler.outage
	suspicious := result.Evidence == Unavailable || result.Evidence == Failed && h.PauseAfter > 0 && result.CanMakeWay
	switch stale := c.generation != o.generation; {
	case stale && (result.Evidence == Unavailable || suspicious && o.down):
		m.putOffProbe(o, result.RetryAfter)
		return Wait
	case stale:
	case result.Evidence == Succeeded:
		m.noteSuccess(h, result)
	case c.probe:
		return m.judgeFailedProbe(j, result, suspicious)
	case result.Evidence == Unavailable, suspicious && o.completesRun(result, h.PauseAfter):
		m.setDown(h, true, result)
		o.err, o.probeID = result.Err, j.ID
		m.putOffProbe(o, result.RetryAfter)
		return WaitFirst
	}
	return Charge
}

func (m *machine) noteSuccess(h *Handler, result Result) {
	o := &h.outage
	o.failedInARow, o.lastSuccess = 0, m.now
	switch {
	case o.down:
		m.setDown(h, false, result)
	case o.window > 0:
		o.window = (o.window + 1) % fullWindow
		m.touchHandler(h)
	}
}

func (o *outage) completesRun(result Result, length int) bool {
	if !result.ProbedAt.IsZero() {
		// If others have succeeded since, the fault is the message's own. If none has, that outage is not over.
		return o.lastSuccess.Before(result.ProbedAt)
	}
	if !result.FirstFailure {
		return false
	}
	o.failedInARow++
	return o.failedInARow >= length
}

func (m *machine) judgeFailedProbe(j *Job, result Result, suspicious bool) Ruling {
	h, o := j.handler, &j.handler.outage
	switch {
	case result.Evidence == Nothing, result.Evidence == Requeued && !o.parkProbe:
		return Charge
	case o.parkProbe:
		o.parkProbe = false
		return Park
	}
	o.failedProbes++
	o.err, o.probeID, o.nextProbe = result.Err, j.ID, m.now.Add(h.Probes.After(o.failedProbes+1))
	m.touchHandler(h)
	switch {
	case result.Evidence == Unavailable:
		return WaitFirst
	case suspicious:
		m.putOffProbe(o, result.RetryAfter)
		return MakeWay
	}
	return Charge
}

// putOffProbe is for a call that is not charged, whose message has no backoff of its own. ParkProbe outranks it.
func (m *machine) putOffProbe(o *outage, wait time.Duration) {
	if due := m.now.Add(wait); wait > 0 && !o.parkProbe && due.After(o.nextProbe) {
		o.nextProbe = due
	}
}

// parkProbe makes the next probe due now, and has it parked if it fails. It reports false if there is no outage.
func (m *machine) parkProbe(h *Handler) bool {
	if h.outage.down {
		h.outage.parkProbe, h.outage.nextProbe = true, time.Time{}
		m.touchHandler(h)
	}
	return h.outage.down
}
