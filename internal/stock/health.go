package stock

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/topology"
)

// troubleShows is how long a loss counts, if nothing shows that the subscriber has got over it.
const troubleShows = 30 * time.Second

// loopingAfter is how many starts in a row, each within restartWindow of the last, show that the subscriber gets no consumer.
// One whose context has ended starts again too, each time with even odds.
const loopingAfter = 20

var (
	errRedialling = errors.New("the subscriber has lost its connection")
	errUnconsumed = errors.New("it has messages and no consumer")

	errAckedAhead   = errors.New("middleware before the preset's acks each message, and Watermill's subscriber then takes the next; use Preset.NewSubscriber")
	errUnattributed = errors.New("the subscriber does not say which queue a message is from; give each handler a subscriber on a Config of its own")
)

// subscription is what is known of the subscriber's work on one queue.
type subscription struct {
	queue *pipeline.Queue
	// ambiguous, under the source's lock, is set if the queue shares its topic with another.
	ambiguous error

	// active is false before the queue is ready, and after the subscriber has closed the last of its channels on purpose.
	active atomic.Bool
	// interrupted is true from the loss of a channel until the subscriber starts again, which a hung handler prevents.
	interrupted atomic.Bool
	// ackedAhead is set once a message has reached the middleware acked. The subscriber does not wait for such a message.
	ackedAhead atomic.Bool
	// starts counts those in a row, and startedAt is the latest, in Unix nanoseconds.
	starts, startedAt   atomic.Int64
	channels            atomic.Int64
	trouble, unreadable health.Notice
	restarts            restarts
	returns             returnEstimate
}

func (u *subscription) noteTrouble(cause error) { u.trouble.Raise("", cause, troubleShows) }

func (u *subscription) noteConsuming() {
	u.interrupted.Store(false)
	u.trouble.Clear("")
}

func (u *subscription) noteStart() {
	if !u.startedLately() {
		u.starts.Store(0)
	}
	u.starts.Add(1)
	u.startedAt.Store(time.Now().UnixNano())
}

func (u *subscription) startedLately() bool {
	return time.Since(time.Unix(0, u.startedAt.Load())) < restartWindow
}

// wantsConsumer tells a subscriber that fails to consume from one that has only declared the queue, or has stopped on purpose.
func (u *subscription) wantsConsumer() bool {
	return u.interrupted.Load() || u.starts.Load() >= loopingAfter && u.startedLately()
}

func (s *source) health() error {
	closed, redialling := s.dialer.state()
	s.mu.RLock()
	defer s.mu.RUnlock()
	var answers []error
	for name, u := range s.byQueue {
		if closed || !u.active.Load() {
			continue
		}
		cause := s.troubleOf(u, redialling)
		if cause != nil {
			cause = fmt.Errorf("not consuming from queue %q: %w", name, cause)
		}
		answers = append(answers, cause, u.queue.Health())
	}
	if len(answers) == 0 {
		return health.ErrIdle
	}
	for _, u := range s.byTopic {
		if u.queue.Queue == "" {
			answers = append(answers, u.queue.Health())
		}
	}
	return errors.Join(answers...)
}

// troubleOf returns why an active subscription does not consume, or nil.
func (s *source) troubleOf(u *subscription, redialling bool) error {
	switch cause, queue := u.unreadable.Err(), s.Declarer.LatestCount(u.queue.Queue); {
	case cause != nil:
		return cause
	case redialling:
		return errRedialling
	case u.wantsConsumer() && queue.Messages > 0 && queue.Consumers == 0:
		return errUnconsumed
	}
	return u.trouble.Err()
}

func (s *source) intakes() (intakes []health.Intake) {
	closed, redialling := s.dialer.state()
	s.mu.RLock()
	defer s.mu.RUnlock()
	for name, u := range s.byQueue {
		if !closed && u.active.Load() {
			// Only a delivery tells a single active consumer that it is the one, and only a delivery makes a channel known.
			standby := u.queue.Arguments[topology.SingleActiveConsumer] == true && u.channels.Load() == 0
			intakes = append(intakes, health.Intake{
				Queue: name, HasConsumer: true, Standby: standby, Down: s.troubleOf(u, redialling) != nil, Unstoppable: s.unstoppable(u),
			})
		}
	}
	return intakes
}

// unstoppable is called with the source's lock.
func (s *source) unstoppable(u *subscription) error {
	if u.ackedAhead.Load() {
		return errAckedAhead
	}
	for _, other := range s.byTopic {
		// A channel of the subscription's own shows that its messages are not among those.
		if other.queue.Queue == "" && u.channels.Load() == 0 {
			return errUnattributed
		}
	}
	return nil
}

func (s *source) reconnected() {
	s.stream.noteReconnect()
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, u := range s.byQueue {
		u.noteConsuming()
	}
}

// dialer follows the subscriber's connections. The subscriber dials again at once after a loss, and not after Close.
type dialer struct {
	mu sync.Mutex
	// opened counts the connections so far, and open those that still are.
	opened, open int
	redialling   bool
	dialledAt    time.Time
	// patience is longer than the subscriber ever takes to dial again.
	patience time.Duration
	sockets  sync.Map // of each open *socket
}

type dialFunc = func(network, address string) (net.Conn, error)

func (d *dialer) around(dial dialFunc, beforeDial func() error, onOpen func()) dialFunc {
	return func(network, address string) (net.Conn, error) {
		d.change(func() { d.redialling, d.dialledAt = d.open == 0, time.Now() })
		if err := beforeDial(); err != nil {
			return nil, err
		}
		conn, err := dial(network, address)
		if err != nil {
			return nil, err
		}
		return &socket{Conn: conn, dialer: d, onOpen: onOpen}, nil
	}
}

func (d *dialer) change(apply func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	apply()
}

// state reports neither if the subscriber was given a connection from elsewhere.
func (d *dialer) state() (closed, redialling bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// Closed during an outage, it simply stops dialling.
	redialling = d.redialling && time.Since(d.dialledAt) < d.patience
	return !d.dialledAt.IsZero() && d.open == 0 && !redialling, redialling
}

// count is 0 if the subscriber was given a connection from elsewhere.
func (d *dialer) count() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.opened
}

// closeExpired makes the subscriber dial again, with a new token, where its token has expired.
func (d *dialer) closeExpired() {
	for key := range d.sockets.Range {
		if s := key.(*socket); broker.HasExpiredToken(s.Conn) {
			_ = s.Conn.Close()
		}
	}
}

// socket counts as open from the end of the handshake, when the client clears its deadline.
type socket struct {
	net.Conn
	dialer *dialer
	onOpen func()
	open   atomic.Bool
}

func (s *socket) SetDeadline(deadline time.Time) error {
	if deadline.IsZero() && !s.open.Swap(true) {
		d := s.dialer
		d.sockets.Store(s, nil)
		d.change(func() { d.opened, d.open, d.redialling = d.opened+1, d.open+1, false })
		s.onOpen()
	}
	return s.Conn.SetDeadline(deadline)
}

func (s *socket) Close() error {
	if s.open.Swap(false) {
		s.dialer.sockets.Delete(s)
		s.dialer.change(func() { s.dialer.open-- })
	}
	return s.Conn.Close()
}
