package broker

import "time"

// clock times one publish. A message is not late for as long as it is being written,
// or while the broker answers those ahead of it, so a slow link times nothing out.
type clock struct {
	since time.Time
	// writeTime is how long its writes took, and writingSince is zero unless one is under way.
	writeTime    time.Duration
	writingSince time.Time
}

func (c *clock) restart(at time.Time) {
	if at.After(c.since) {
		c.since = at
	}
}

func (c *clock) stopWriting(s *socket) {
	c.writeTime += s.busySince(c.writingSince)
	c.writingSince = time.Time{}
}

func (m *publish) isBeingWritten() bool {
	return m.flight.lane != nil && !m.clock.writingSince.IsZero()
}

// lastProgress returns the time from which the timeout of m runs.
func (m *publish) lastProgress() time.Time {
	progress := m.clock.since.Add(m.clock.writeTime)
	if m.isBeingWritten() {
		progress = progress.Add(m.flight.lane.link.socket.busySince(m.clock.writingSince))
	}
	return progress
}

// armWatchdog sets the one timer, which is enough because no publish is due before an older one.
func (p *Publisher) armWatchdog(after time.Duration) {
	if !p.watchdogArmed {
		p.watchdogArmed = true
		time.AfterFunc(after, p.expireOverdue)
	}
}

func (p *Publisher) expireOverdue() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchdogArmed = false
	timeout := p.connection.config.Timeout
	cause := withAlarm(timeoutError(timeout), p.connection.current.Load())
	for p.pending.Len() > 0 {
		m := p.pending.Front().Value.(*publish)
		if left := time.Until(m.lastProgress().Add(timeout)); left > 0 {
			p.armWatchdog(left)
			return
		}
		if m.isBeingWritten() {
			m.flight.lane.link.cutForTimeout()
		}
		// One slow queue is no reason to cut the link. If the link is dead, closing this lane or opening the next shows that.
		if l := m.flight.lane; l != nil {
			p.retire(l)
		}
		if m.sent {
			p.giveUp(m, cause)
		} else {
			p.giveUp(m, Mark(cause, ErrUnreachable))
		}
	}
}
