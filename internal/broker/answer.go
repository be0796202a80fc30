package broker

import (
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// written is a message and the client's handle on its confirm, which is nil if the write failed.
type written struct {
	*publish
	confirm *amqp.DeferredConfirmation
}

// awaitAnswers ends the flights of a burst with what the broker says. It is called without p.mu.
//
// Each burst has a goroutine, because the client's listeners get confirms in order: one queue's late confirm would hold back all others.
func (p *Publisher) awaitAnswers(l *lane, burst []written) {
	for len(burst) > 0 {
		if first := burst[0]; first.confirm != nil {
			select {
			case <-first.confirm.Done():
			case <-first.done:
				burst = burst[1:]
				continue
			}
		}
		// The broker often acks many at once.
		answered := 1
		for burst[0].acked() && answered < len(burst) && burst[answered].acked() {
			answered++
		}
		p.conclude(l, burst[:answered])
		burst = burst[answered:]
	}
}

func (w written) acked() bool { return w.confirm != nil && w.confirm.Acked() }

// conclude takes messages that all got the same answer. It is called without p.mu.
func (p *Publisher) conclude(l *lane, answered []written) {
	acked := answered[0].acked()
	// The client reports a closed channel as a nack.
	var closed error
	if answered[0].confirm == nil || !acked && l.channel.IsClosed() {
		closed = l.closeReason()
	}
	<-l.returnsCounted

	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range answered {
		p.applyAnswer(l, w.publish, acked, closed)
	}
}

func (p *Publisher) applyAnswer(l *lane, m *publish, acked bool, closed error) {
	switch {
	case m.inPending == nil:
	case isChannelLimit(closed):
		p.resend(m)
	case closed != nil && !l.link.usable():
		cause := p.lossOf(l.link, closed)
		p.giveUp(m, cause)
		// On a new link they would overtake m.
		p.failQueue(Mark(cause, ErrUnreachable))
	case closed != nil:
		p.channelClosed(l, m, closed)
	case !acked:
		p.finish(m, ErrNacked, time.Now())
	case l.returned(m):
		p.finish(m, ErrUnroutable, time.Now())
	default:
		p.finish(m, nil, time.Now())
	}
}

// lossOf says why a link has ended. The client's reason is only a symptom if the link was cut.
func (p *Publisher) lossOf(link *Link, reason error) error {
	switch {
	case p.connection.open.Err() != nil:
		return ErrClosed
	case link.timedOut.Load():
		return withAlarm(timeoutError(link.timeout), link)
	}
	return withAlarm(fmt.Errorf("the connection was lost: %w", reason), link)
}

// channelClosed decides about a message that was in flight when the broker closed its channel.
// The broker does that for one message, such as one that is too large, and does not say which.
func (p *Publisher) channelClosed(l *lane, m *publish, reason error) {
	exchangeMissing := HasCode(reason, amqp.NotFound)
	if exchangeMissing {
		delete(p.declared, m.to.Exchange)
	}
	switch {
	case exchangeMissing && p.Declare != nil && !m.resent:
		p.resend(m)
	case !exchangeMissing && !l.carriedOnly(m):
		m.isolate = true
		p.resend(m)
	case m.noteRefusal(l.link, reason):
		p.resend(m)
	case HasCode(reason, amqp.PreconditionFailed) && strings.Contains(reason.Error(), "is larger than"):
		p.finish(m, fmt.Errorf("%w: %w", ErrTooLarge, reason), time.Now())
	default:
		p.finish(m, l.link.blameExpiry(reason), time.Now())
	}
}
