package broker

import (
	"hash/maphash"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// maxLaneIdle is how long a lane may go unused. It is closed within twice that time.
	maxLaneIdle = time.Minute
	// maxQuietWait is how long a new lane waits for the messages in flight on the others.
	maxQuietWait = 250 * time.Millisecond
	// maxDeclared bounds the memory of exchanges, for a publisher that keeps naming new ones.
	maxDeclared = 4096
)

// lane is a channel in confirm mode for one exchange at a time. A missing exchange closes the channel
// and fails every confirm on it, so a lane changes its exchange only when nothing is in flight.
type lane struct {
	link    *Link
	channel *amqp.Channel
	// closeReason waits until the channel is closed.
	closeReason func() error
	// An unroutable message is returned and then confirmed like any other.
	// After a receive from returnsCounted, every return that the client has read is counted in lookAlikes.
	returnsCounted chan struct{}

	// The rest is guarded by Publisher.mu.
	exchange   string
	inFlight   int
	written    uint64
	lastUsed   time.Time
	lookAlikes map[uint64]lookAlikes
	// isolating is set while the latest message must be the only one in flight.
	isolating bool
	// A retired lane takes no more messages, and is closed when those in flight are finished.
	retired, ended bool
}

// lookAlikes counts the messages in flight that have one fingerprint, and the returns that had it.
// A return counts for all of them, which can cost a duplicate but never a message.
type lookAlikes struct{ inFlight, returns int }

var fingerprintSeed = maphash.MakeSeed()

// fingerprint stands in for the delivery tag that a return lacks. It leaves out the headers that a broker may rewrite.
func fingerprint(routingKey, messageID string, headers amqp.Table, body []byte) uint64 {
	uuid, _ := headers["_watermill_message_uuid"].(string)
	return maphash.Comparable(fingerprintSeed, [...]string{routingKey, messageID, uuid}) ^ maphash.Bytes(fingerprintSeed, body)
}

func laneLimit(link *Link) int {
	share, _ := link.channelLimit.share()
	return min(share, int(link.Config.ChannelMax))
}

func (l *lane) isOpen() bool { return l.link.usable() && !l.channel.IsClosed() }

// admits is false for a closed lane, which stays until its messages are finished or queued again, so that none is overtaken.
func (l *lane) admits(m *publish) bool {
	return l.isOpen() && (l.inFlight == 0 || !l.isolating && !m.isolate)
}

func (l *lane) add(m *publish, now time.Time) flight {
	alike := l.lookAlikes[m.fingerprint]
	alike.inFlight++
	l.lookAlikes[m.fingerprint] = alike
	l.inFlight++
	l.written++
	l.isolating, l.lastUsed = m.isolate, now
	return flight{lane: l, position: l.written, first: l.inFlight == 1, returnsBefore: alike.returns}
}

func (l *lane) remove(m *publish) {
	l.inFlight--
	alike := l.lookAlikes[m.fingerprint]
	if alike.inFlight--; alike.inFlight == 0 {
		delete(l.lookAlikes, m.fingerprint)
	} else {
		l.lookAlikes[m.fingerprint] = alike
	}
}

func (l *lane) returned(m *publish) bool {
	return l.lookAlikes[m.fingerprint].returns > m.flight.returnsBefore
}

// carriedOnly reports whether no other message was unanswered on the lane while m was in flight.
func (l *lane) carriedOnly(m *publish) bool { return m.flight.first && m.flight.position == l.written }

// laneFor returns the lane of an exchange, or else gives it an idle one. It returns nil if there is neither.
func (p *Publisher) laneFor(exchange string) *lane {
	if own := p.lanes[exchange]; own != nil {
		return own
	}
	// Taking the lane that was used last lets the others go unused, and be closed.
	var latest *lane
	for _, l := range p.lanes {
		if l.inFlight == 0 && l.isOpen() && (latest == nil || l.lastUsed.After(latest.lastUsed)) {
			latest = l
		}
	}
	if latest != nil {
		delete(p.lanes, latest.exchange)
		latest.exchange, p.lanes[exchange] = exchange, latest
	}
	return latest
}

// addLane opens the lane of an exchange, or fails the messages that wait for it.
func (p *Publisher) addLane(link *Link, exchange string) {
	p.awaitQuiet()
	var channel *amqp.Channel
	var err error
	p.unlocked(func() {
		err = link.Bounded(func() (err error) {
			if channel, err = link.Channel(); err != nil {
				return err
			}
			return channel.Confirm(false)
		})
	})
	if p.laneTries++; isChannelLimit(err) && p.laneTries < channelTries {
		pause := channelPauses.After(p.laneTries)
		p.unlocked(func() { time.Sleep(pause) })
		return
	}
	p.laneTries = 0
	if err != nil {
		p.failLane(link, exchange, err)
		return
	}
	closed := channel.NotifyClose(make(chan *amqp.Error, 1))
	l := &lane{
		link: link, exchange: exchange, channel: channel,
		closeReason: sync.OnceValue(func() error {
			if reason := <-closed; reason != nil {
				return reason
			}
			return amqp.ErrClosed
		}),
		returnsCounted: make(chan struct{}),
		lastUsed:       time.Now(),
		lookAlikes:     map[uint64]lookAlikes{},
	}
	p.lanes[exchange] = l
	p.channels++
	go p.serve(l, channel.NotifyReturn(make(chan amqp.Return)))
}

// awaitQuiet gives the messages in flight a moment to be answered. If a new channel
// passes the broker's limit, the connection is closed, and they would have to be sent twice.
func (p *Publisher) awaitQuiet() {
	over := false
	timer := time.AfterFunc(maxQuietWait, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		over = true
		p.changed.Signal()
	})
	defer timer.Stop()
	for p.inFlight > 0 && !over {
		p.changed.Wait()
	}
}

func (p *Publisher) needsDeclaring(l *lane) bool {
	return p.Declare != nil && l.exchange != "" && p.declared[l.exchange] != l.link
}

// declare declares a lane's exchange, or fails the messages that wait for it.
// A refusal closes the lane, also if Declare can live with it. The messages then get another.
func (p *Publisher) declare(l *lane, first *publish) {
	exchange := l.exchange
	l.lastUsed = time.Now()
	var err error
	p.unlocked(func() { err = l.link.Bounded(func() error { return p.Declare(l.channel, exchange) }) })
	switch {
	case err == nil:
		if len(p.declared) >= maxDeclared {
			clear(p.declared)
		}
		p.declared[exchange] = l.link
	case first.noteRefusal(l.link, err):
	default:
		p.failLane(l.link, exchange, l.link.blameExpiry(err))
	}
}

func (p *Publisher) failLane(link *Link, exchange string, cause error) {
	if !link.usable() {
		p.failQueue(Mark(p.lossOf(link, cause), ErrUnreachable))
		return
	}
	for next := p.queue.Front(); next != nil; {
		m := next.Value.(*publish)
		if next = next.Next(); m.to.Exchange == exchange {
			p.giveUp(m, cause)
		}
	}
}

// serve counts a lane's returns until its channel is closed.
func (p *Publisher) serve(l *lane, returns <-chan amqp.Return) {
	idleCheck := time.NewTicker(maxLaneIdle)
	defer idleCheck.Stop()
	lowered := l.link.channelLimit.whenLowered()
	for {
		select {
		case l.returnsCounted <- struct{}{}:
		case back, open := <-returns:
			if !open {
				p.laneEnded(l)
				return
			}
			p.countReturn(l, fingerprint(back.RoutingKey, back.MessageId, back.Headers, back.Body))
		case <-idleCheck.C:
			p.retireIfIdle(l)
		case <-lowered:
			lowered = l.link.channelLimit.whenLowered()
			p.retireIfIdle(l)
		}
	}
}

func (p *Publisher) countReturn(l *lane, fingerprint uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if alike, ok := l.lookAlikes[fingerprint]; ok {
		alike.returns++
		l.lookAlikes[fingerprint] = alike
	}
}

func (p *Publisher) laneEnded(l *lane) {
	close(l.returnsCounted)
	p.mu.Lock()
	defer p.mu.Unlock()
	l.ended = true
	p.channels--
	p.releaseIfDone(l)
	p.changed.Signal()
}

func (p *Publisher) retireIfIdle(l *lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.inFlight == 0 && (time.Since(l.lastUsed) >= maxLaneIdle || p.hasSurplus(l.link)) {
		p.retire(l)
	}
}

// hasSurplus reports whether lanes must be closed, to leave channels for the service's other connections.
func (p *Publisher) hasSurplus(link *Link) bool { return len(p.lanes) > laneLimit(link) }

func (p *Publisher) retire(l *lane) {
	if !l.retired {
		l.retired = true
		delete(p.lanes, l.exchange)
		p.releaseIfDone(l)
	}
}

// releaseIfDone lets go of a retired or closed lane once nothing is in flight on it.
func (p *Publisher) releaseIfDone(l *lane) {
	switch {
	case l.inFlight > 0:
	case l.ended && !l.retired:
		l.retired = true
		delete(p.lanes, l.exchange)
	case l.retired && !l.ended:
		go func() {
			l.link.awaitUnblocked()
			_ = l.link.Bounded(l.channel.Close)
		}()
	case !l.retired && p.hasSurplus(l.link):
		p.retire(l)
	}
}
