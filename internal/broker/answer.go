package broker

import (
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// awaitAnswer ends a flight with what the broker says. The confirm is nil if the write failed.
//
// Each flight has a goroutine, because the client's listeners get confirms in order: a late one would hold back the rest.
func (p *Publisher) awaitAnswer(l *lane, m *publish, confirm *amqp.DeferredConfirmation) {
	if confirm != nil {
		select {
		case <-confirm.Done():
		case <-m.done:
			return
		}
	}
	acked := confirm != nil && confirm.Acked()
	// The client reports a closed channel as a nack.
	var closed error
	if confirm == nil || !acked && l.channel.IsClosed() {
		closed = l.closeReason()
	}
	<-l.returnsCounted

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case m.inPending == nil:
	case closed != nil && !l.link.usable():
		cause := p.lossOf(l.link, closed)
		p.giveUp(m, cause)
		// On a new link they would overtake m.
		p.failQueue(Mark(cause, ErrUnreachable))
	case closed != nil:
		p.channelClosed(l, m, closed)
	case !acked:
		p.finish(m, ErrRefused, time.Now())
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
	switch {
	case exchangeMissing && p.Declare != nil && !m.resent:
		p.resend(m)
	case !exchangeMissing && !l.carriedOnly(m):
		m.isolate = true
		p.resend(m)
	case HasCode(reason, amqp.PreconditionFailed) && strings.Contains(reason.Error(), "is larger than"):
		p.finish(m, fmt.Errorf("%w: %w", ErrTooLarge, reason), time.Now())
	default:
		p.finish(m, reason, time.Now())
	}
}
