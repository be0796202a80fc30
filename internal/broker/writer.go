package broker

import (
	"context"
	"fmt"
	"runtime"
	"time"
)

// Nothing more is written while this much awaits its confirms. The last message may take the bytes past their limit.
const (
	MaxInFlight      = 1024
	maxBytesInFlight = 8 << 20
)

// maxBurstBytes is the most that several messages may take together to share a write.
const maxBurstBytes = 8 << 10

// flight is one trip of a message to the broker. Its lane is nil between trips.
type flight struct {
	lane *lane
	// position counts the messages written to the lane, up to this one. first is set if none of them was still in flight.
	position uint64
	first    bool
	// returnsBefore is how many look-alikes had been returned when it was written.
	returnsBefore int
}

func (p *Publisher) startWriter() {
	if !p.writerRuns {
		p.writerRuns = true
		go p.writeQueue()
	}
}

// writeQueue runs until the queue is empty.
func (p *Publisher) writeQueue() {
	// A confirm often wakes many callers. Those that are ready to run get to queue their next messages for the same write.
	runtime.Gosched()
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.queue.Len() > 0 {
		link := p.connection.current.Load()
		switch {
		case !link.usable():
			var err error
			p.unlocked(func() { _, err = p.connection.Link(context.Background()) })
			if err != nil {
				p.failQueue(err)
			}
		case link.blocked.Load() != nil:
			// What stays here during an alarm has a known outcome, and fills no buffers.
			p.unlocked(link.awaitUnblocked)
		default:
			p.advance(link, p.queue.Front().Value.(*publish))
		}
	}
	p.writerRuns = false
}

func (p *Publisher) unlocked(wait func()) {
	p.mu.Unlock()
	defer p.mu.Lock()
	wait()
}

// advance takes the next step toward writing m, or waits for a change that may allow one.
func (p *Publisher) advance(link *Link, m *publish) {
	l := p.laneFor(m.to.Exchange)
	switch unsendable := p.checkSendable(m); {
	case unsendable != nil:
		p.giveUp(m, unsendable)
	case m.refusal != nil:
		p.answerRefusal(link, m)
	case l == nil && p.channels < laneLimit(link):
		p.addLane(link, m.to.Exchange)
	// A lane is closed only when it is idle, so with too many of them nothing more is written.
	case l == nil, !p.hasRoom(l, m), p.hasSurplus(link) && p.inFlight > 0:
		p.changed.Wait()
	case p.needsDeclaring(l):
		p.declare(l, m)
	default:
		p.write(l, p.takeBurst(l, m))
	}
}

// answerRefusal leaves m in the queue if there are new credentials to send it with, and otherwise fails it.
func (p *Publisher) answerRefusal(link *Link, m *publish) {
	refusal := m.refusal
	m.refusal = nil
	// Another message's refusal may have brought them already.
	renewed := m.sentWith != nil && m.sentWith != link.login.Load()
	p.unlocked(func() { renewed = renewed || p.connection.renewAfter(p.connection.open, link, refusal) })
	if !renewed {
		p.finish(m, link.blameExpiry(refusal), time.Now())
	}
}

func (p *Publisher) checkSendable(m *publish) error {
	if !m.sent && m.ctx.Err() != nil {
		return m.ctx.Err()
	}
	if limit := p.connection.FrameSize(); m.frameSize > limit {
		return fmt.Errorf("%w: its headers take %d bytes, and a frame holds %d", ErrTooLarge, m.frameSize, limit)
	}
	return nil
}

func (p *Publisher) hasRoom(l *lane, m *publish) bool {
	return p.inFlight < MaxInFlight && p.bytesInFlight < maxBytesInFlight && l.admits(m)
}

// takeBurst puts first in flight, and with it the messages after it that have its target and can share its write.
func (p *Publisher) takeBurst(l *lane, first *publish) []written {
	now := time.Now()
	burst, size := []written{{publish: first}}, first.size()
	p.startFlight(l, first, now)
	for p.queue.Len() > 0 {
		m := p.queue.Front().Value.(*publish)
		if size += m.size(); size > maxBurstBytes || m.to != first.to || p.checkSendable(m) != nil || !p.hasRoom(l, m) {
			break
		}
		burst = append(burst, written{publish: m})
		p.startFlight(l, m, now)
	}
	return burst
}

func (p *Publisher) startFlight(l *lane, m *publish, now time.Time) {
	p.queue.Remove(m.inQueue)
	m.inQueue, m.sent, m.sentWith = nil, true, l.link.login.Load()
	m.flight = l.add(m, now)
	p.inFlight++
	p.bytesInFlight += len(m.msg.Body)
}

func (p *Publisher) write(l *lane, burst []written) {
	// The others are timed from the progress of the first.
	clock := &burst[0].clock
	clock.writingSince = time.Now()
	p.unlocked(func() {
		if len(burst) > 1 {
			l.link.socket.join()
		}
		for i, m := range burst {
			var err error
			burst[i].confirm, err = l.channel.PublishWithDeferredConfirm(m.to.Exchange, m.to.RoutingKey, !p.AllowUnroutable, false, m.msg)
			if err != nil && !l.channel.IsClosed() {
				l.link.Cut()
			}
		}
		if l.link.socket.flush() != nil {
			l.link.Cut()
		}
	})
	clock.stopWriting(l.link.socket)
	go p.awaitAnswers(l, burst)
}

// endFlight frees the room that m takes, if it is in flight.
func (p *Publisher) endFlight(m *publish) {
	l := m.flight.lane
	if l == nil {
		return
	}
	l.remove(m)
	m.flight = flight{}
	p.inFlight--
	p.bytesInFlight -= len(m.msg.Body)
	p.releaseIfDone(l)
}

// resend puts m back in the queue, ahead of the messages that were sent after it.
func (p *Publisher) resend(m *publish) {
	p.endFlight(m)
	m.resent = true
	later := p.queue.Front()
	for later != nil && later.Value.(*publish).number < m.number {
		later = later.Next()
	}
	if later == nil {
		m.inQueue = p.queue.PushBack(m)
	} else {
		m.inQueue = p.queue.InsertBefore(m, later)
	}
	p.startWriter()
	p.changed.Signal()
}

// failQueue gives up on everything that waits to be written, so that no message has to wait for a failure of its own.
func (p *Publisher) failQueue(cause error) {
	for p.queue.Len() > 0 {
		p.giveUp(p.queue.Front().Value.(*publish), cause)
	}
}
