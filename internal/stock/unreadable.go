package stock

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
)

const (
	// A queue is examined after suspiciousRestarts lost connections in a row, each within restartWindow of the last.
	suspiciousRestarts = 3
	restartWindow      = 3 * time.Second
	// examineFor is how long the broker gets to deliver.
	examineFor = 250 * time.Millisecond
)

// unreadableWaits stay short of the router's close timeout, since the subscriber's Close waits for them.
var unreadableWaits = backoff.Exponential{Initial: 500 * time.Millisecond, Multiplier: 2, Max: 10 * time.Second}

// restarts follows how often the subscriber starts on a queue anew.
type restarts struct {
	mu sync.Mutex
	// inARow counts the quick ones, and unreadable those that a message in this queue has caused.
	inARow, unreadable int
	latest             time.Time
	// connection is the dialer's count at the latest start.
	connection int
}

func (r *restarts) wereLastOn(connection int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.connection == connection
}

// holdBackIfUnreadable is for a message that the client cannot read. That costs the subscriber its connection,
// with no sign of the queue at fault, and it would reconnect for it ten times a second.
func (s *source) holdBackIfUnreadable(u *subscription) (held bool) {
	r, connection := &u.restarts, s.dialer.count()
	r.mu.Lock()
	defer r.mu.Unlock()
	defer func() { r.latest, r.connection = time.Now(), connection }()

	if sameConnection := connection > 0 && connection == r.connection; sameConnection || time.Since(r.latest) > restartWindow {
		r.inARow, r.unreadable = 0, 0
		return false
	}
	if r.inARow++; r.unreadable == 0 && r.inARow%suspiciousRestarts != 0 {
		return false
	}
	err := s.findUnreadable(u)
	if err == nil {
		r.unreadable = 0
		return false
	}
	if u.unreadable.Err() == nil {
		s.Logger.Error("Consuming has stopped, and will resume", err, watermill.LogFields{"queue": u.queue.Queue})
	}
	r.unreadable++
	wait := unreadableWaits.After(r.unreadable)
	u.unreadable.Raise("", err, wait+restartWindow)
	flow.Sleep(wait, s.Open.Done())
	return true
}

// holdBackDialIfUnreadable covers the starts that the topology builder has missed, as it does if connecting takes over 100 ms.
// After a wait it fails the dial, since only then does the subscriber check whether it has been closed meanwhile.
func (s *source) holdBackDialIfUnreadable() error {
	for _, u := range s.activeSubscriptions() {
		if !u.restarts.wereLastOn(s.dialer.count()) && s.holdBackIfUnreadable(u) {
			return fmt.Errorf("held back, because a message in queue %q keeps ending the connection", u.queue.Queue)
		}
	}
	return nil
}

// explainLostStart is for a first Subscribe that has failed. A router stops for that, before anything else could name the cause.
func (s *source) explainLostStart(err error) (causes error) {
	if !errors.Is(err, amqp.ErrClosed) && !broker.IsUnreadable(err) {
		return nil
	}
	for _, u := range s.activeSubscriptions() {
		causes = errors.Join(causes, s.findUnreadable(u))
	}
	return causes
}

// findUnreadable returns the way out if the queue delivers a message that the client cannot read, and otherwise nil.
func (s *source) findUnreadable(u *subscription) error {
	if err := s.examine(u.queue.Queue); broker.IsUnreadable(err) {
		return broker.ExplainUnreadable(u.queue.Queue, u.queue.OtherParkingQueue(), err)
	}
	return nil
}

// examine has the queue deliver to a connection of its own, and returns the error with which that ends, if it does.
func (s *source) examine(queue string) error {
	connection := broker.NewConnection(s.Dial, "queue check")
	defer connection.Close()
	return connection.Do(s.Open, func(channel *amqp.Channel) error {
		closed := channel.NotifyClose(make(chan *amqp.Error, 1))
		if err := channel.Qos(cmp.Or(s.AMQP.Consume.Qos.PrefetchCount, 250), 0, false); err != nil {
			return err
		}
		if _, err := channel.Consume(queue, "", false, false, false, false, nil); err != nil && !channel.IsClosed() {
			return err
		}
		select {
		case reason := <-closed:
			if reason != nil {
				return reason
			}
		case <-time.After(examineFor):
		}
		return nil
	})
}
