package broker

import (
	"container/list"
	"context"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/wire"
)

// Target is where a message is published.
type Target struct {
	Exchange, RoutingKey string
}

func (t Target) String() string {
	if t.Exchange == "" {
		return fmt.Sprintf("queue %q", t.RoutingKey)
	}
	return fmt.Sprintf("exchange %q with key %q", t.Exchange, t.RoutingKey)
}

// Publisher publishes messages and waits for their confirms.
// It is safe for concurrent use, and publishes do not wait for each other's confirms.
//
// Callers only queue their messages. One goroutine writes them in that order (writer.go), each on the
// channel of its exchange (lane.go), so that no caller is stuck in a write. A message then ends
// with the broker's answer (answer.go), or for want of one (timeout.go).
type Publisher struct {
	// AllowUnroutable publishes without the mandatory flag: a message that no queue receives is a success.
	AllowUnroutable bool
	// Declare, if set, is called before the first publish to an exchange, and again when that may be gone.
	Declare func(channel *amqp.Channel, exchange string) error

	connection *Connection

	// mu guards the rest, and the lanes. A method that does not lock it is called with it held, unless it says otherwise.
	mu sync.Mutex
	// changed wakes the writer.
	changed sync.Cond
	// pending holds every unfinished publish, and queue those that wait to be written. The oldest is first.
	pending, queue list.List
	count          uint64
	// inFlight and bytesInFlight count what is written and not yet answered.
	inFlight, bytesInFlight int
	lanes                   map[string]*lane
	// declared holds the link on which each exchange was declared.
	declared map[string]*Link
	// laneTries counts the new lanes in a row that the broker's limit has refused.
	laneTries int
	// channels counts the lanes, and those that are retired but still open.
	channels                  int
	writerRuns, watchdogArmed bool
}

// publish is one message, from Send to its outcome.
type publish struct {
	ctx         context.Context
	to          Target
	msg         amqp.Publishing
	fingerprint uint64
	// frameSize is that of the properties and headers.
	frameSize int

	// done is closed when err is set.
	done chan struct{}
	err  error

	// The rest is guarded by Publisher.mu.
	number uint64
	// inPending is nil once the publish is finished, and inQueue unless it waits to be written.
	inPending, inQueue *list.Element
	clock              clock
	flight             flight
	// sent stays true if the message is queued again. isolate has it written with no other in flight on its lane.
	sent, resent, isolate bool
	// refusal is the 403 that the writer has yet to meet with new credentials. That is done once, and refused is then set.
	refusal error
	refused bool
	// sentWith is the login of the message's latest flight, if that is from Config.Credentials.
	sentWith *login
}

func (m *publish) size() int { return m.frameSize + len(m.msg.Body) }

// noteRefusal reports whether err is a refusal that new credentials may lift, and if so leaves it to the writer.
func (m *publish) noteRefusal(link *Link, err error) bool {
	if m.refused || link.login.Load() == nil || !HasCode(err, amqp.AccessRefused) {
		return false
	}
	m.refusal, m.refused = err, true
	return true
}

// NewPublisher returns a Publisher on a connection that should serve nothing else:
// a memory alarm stalls everything on a connection that publishes, acks included.
// Set its fields before the first publish.
func NewPublisher(connection *Connection) *Publisher {
	p := &Publisher{connection: connection, lanes: map[string]*lane{}, declared: map[string]*Link{}}
	p.changed.L = &p.mu
	return p
}

// Publish returns nil once the broker has confirmed that msg is in a queue. It gives up at the deadline of ctx,
// or when neither msg nor any message ahead of it has made progress for the timeout.
// Cancelling ctx stops a message that has not left yet; one that has is seen through.
func (p *Publisher) Publish(ctx context.Context, to Target, msg amqp.Publishing) error {
	return p.Send(ctx, to, msg)()
}

// Send is Publish in two steps, for a caller that keeps several messages in flight and in order.
// It does not wait, and the body and headers of msg must not be changed afterwards.
func (p *Publisher) Send(ctx context.Context, to Target, msg amqp.Publishing) (confirmed func() error) {
	if err := checkEncoding(to, msg); err != nil {
		return func() error { return publishError(to, Mark(err, ErrRefused)) }
	}
	m := &publish{
		ctx: ctx, to: to, msg: msg,
		fingerprint: fingerprint(to.RoutingKey, msg.MessageId, msg.Headers, msg.Body),
		frameSize:   wire.FrameSize(msg),
		done:        make(chan struct{}),
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count++
	m.number, m.clock.since = p.count, time.Now()
	m.inPending, m.inQueue = p.pending.PushBack(m), p.queue.PushBack(m)
	p.armWatchdog(p.connection.config.Timeout)
	p.startWriter()
	return func() error { return publishError(to, p.await(m)) }
}

func publishError(to Target, cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("cannot publish to %s: %w", to, cause)
}

func (p *Publisher) await(m *publish) error {
	select {
	case <-m.done:
		return m.err
	case <-m.ctx.Done():
	}
	p.mu.Lock()
	if !m.sent {
		p.giveUp(m, withAlarm(m.ctx.Err(), p.connection.current.Load()))
	}
	finished := m.inPending == nil
	p.mu.Unlock()
	if finished {
		return m.err
	}

	var expired <-chan time.Time
	if deadline, ok := m.ctx.Deadline(); ok {
		expired = time.After(time.Until(deadline))
	}
	select {
	case <-m.done:
		return m.err
	case <-expired:
		return outcomeUnknown(withAlarm(context.DeadlineExceeded, p.connection.current.Load()))
	}
}

// finish gives m its outcome, unless it has one. The next publish is timed from progress, if that is later than its own start.
func (p *Publisher) finish(m *publish, err error, progress time.Time) {
	if m.inPending == nil {
		return
	}
	if next := m.inPending.Next(); next != nil {
		next.Value.(*publish).clock.restart(progress)
	}
	p.pending.Remove(m.inPending)
	if m.inQueue != nil {
		p.queue.Remove(m.inQueue)
	}
	p.endFlight(m)
	m.inPending, m.inQueue, m.err = nil, nil, err
	close(m.done)
	p.changed.Signal()
}

// giveUp finishes a publish that the broker has not answered.
func (p *Publisher) giveUp(m *publish, cause error) {
	if m.sent {
		cause = outcomeUnknown(cause)
	}
	p.finish(m, cause, m.lastProgress())
}

func outcomeUnknown(cause error) error { return fmt.Errorf("%w; %w", cause, ErrOutcomeUnknown) }
