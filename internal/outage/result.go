package outage

import (
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Evidence is what a call has shown about the dependency.
type Evidence int

const (
	// Nothing is shown by a call that was not made, was interrupted, or failed for a reason of the message's own.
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

	// CanMove is true if the message can go to the tail of its queue. Plain errors of one that cannot start no pause.
	CanMove bool
	// FirstFailure is true if the message has never failed before. Only those count as a run,
	// since the retries of scattered failures do come in a row.
	FirstFailure bool
	// ProbedAt is when the message last failed as a probe, if it ever did.
	ProbedAt time.Time
}

// Action is what to do with a message after a call.
type Action int

const (
	// Charge counts the call as an attempt, as usual.
	Charge Action = iota
	// Wait does not count it: the message waits for another ticket.
	Wait
	// WaitFirst is Wait at the front of the line.
	WaitFirst
	// MoveOn does not count it either. The message goes to the tail of its queue, and the next one is the probe.
	MoveOn
	// Park gives up on the message, as ParkProbe has asked.
	Park
)

// Leave hands a ticket back.
func (b *Breaker) Leave(ticket Ticket, result Result) Action {
	if result.Evidence == Succeeded && b.after > 0 && !b.Stale(ticket) {
		b.failedInARow.Store(0)
		b.lastSuccess.Store(b.clock.Now().UnixNano())
	}
	suspicious := result.Evidence == Unavailable || result.Evidence == Failed && b.after > 0 && result.CanMove
	if !ticket.limited && !suspicious {
		return Charge
	}

	b.mu.Lock()
	defer b.unlockAndAnnounce()
	if b.Stale(ticket) {
		if result.Evidence == Unavailable || suspicious && b.down {
			b.putOffProbe(result.RetryAfter)
			return Wait
		}
		return Charge
	}
	if ticket.limited {
		b.running--
	}
	switch {
	case ticket.probe:
		return b.judgeProbe(result, suspicious)
	case result.Evidence == Unavailable, suspicious && b.completesRun(result):
		b.setPause(true, b.manual, result)
		b.putOffProbe(result.RetryAfter)
		return WaitFirst
	case result.Evidence == Succeeded:
		if b.window++; b.window >= fullWindow {
			b.limited.Store(false)
		}
	}
	return Charge
}

func (b *Breaker) completesRun(result Result) bool {
	if !result.ProbedAt.IsZero() {
		// If others have succeeded since, the fault is the message's own. If none has, that outage is not over.
		return b.lastSuccess.Load() < result.ProbedAt.UnixNano()
	}
	return result.FirstFailure && b.failedInARow.Add(1) >= int64(b.after)
}

func (b *Breaker) judgeProbe(result Result, suspicious bool) Action {
	switch {
	case result.Evidence == Succeeded:
		b.setPause(false, b.manual, result)
		return Charge
	case result.Evidence == Nothing, result.Evidence == Requeued && !b.parkProbe:
		return Charge
	case b.parkProbe:
		b.parkProbe = false
		return Park
	}
	if b.failedProbes++; b.failedProbes == 1 {
		b.announceDemand()
	}
	b.nextProbe = b.clock.Now().Add(b.intervals.After(b.failedProbes + 1))
	switch {
	case result.Evidence == Unavailable:
		return WaitFirst
	case suspicious:
		b.putOffProbe(result.RetryAfter)
		return MoveOn
	}
	return Charge
}

// putOffProbe is for a call that is not charged, whose message has no backoff of its own. ParkProbe outranks it.
func (b *Breaker) putOffProbe(wait time.Duration) {
	if due := b.clock.Now().Add(wait); wait > 0 && !b.parkProbe && due.After(b.nextProbe) {
		b.nextProbe = due
	}
}
