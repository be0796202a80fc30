package broker

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/text"
)

// closeTimeout is how long a broker gets to answer a close. One in a memory alarm never does.
const closeTimeout = time.Second

// Link is one AMQP connection. It is never revived, so nothing of a dead link can reach a new one.
type Link struct {
	*amqp.Connection

	node          string
	socket        *socket
	timeout       time.Duration
	cut, timedOut atomic.Bool
	blocked       atomic.Pointer[blockage]
	ended         chan struct{}

	channelLimit *ChannelLimit
	// overLimit is set if the broker has closed the link for its channel limit.
	overLimit atomic.Bool
	// spare is the channel that Connection.Ask keeps.
	spare atomic.Pointer[amqp.Channel]

	// login is nil without Config.Credentials. renewalErr is why its token's latest renewal failed.
	login      atomic.Pointer[login]
	renewalErr atomic.Pointer[error]
}

// blockage is the time between the broker's connection.blocked and connection.unblocked.
type blockage struct {
	reason string
	lifted chan struct{}
}

func (l *Link) usable() bool { return l != nil && !l.cut.Load() && !l.IsClosed() }

// Cut closes the socket. The client's calls take no deadline, and this is what frees them.
func (l *Link) Cut() {
	l.cut.Store(true)
	_ = l.socket.Close()
}

func (l *Link) cutForTimeout() {
	l.timedOut.Store(true)
	l.Cut()
}

// Bounded runs work, and cuts the link if that outlasts the timeout.
func (l *Link) Bounded(work func() error) error {
	defer time.AfterFunc(l.timeout, l.cutForTimeout).Stop()
	err := work()
	if err != nil && l.timedOut.Load() {
		return withAlarm(timeoutError(l.timeout), l)
	}
	return err
}

// BoundedBy is Bounded, but also returns when ctx ends. The link is not cut for that: work goes on
// in the background until it is done, the timeout passes or the connection is closed. So after an error
// the caller must not read what work writes, and work must itself close what it opens if ctx has ended.
func (l *Link) BoundedBy(ctx context.Context, work func() error) error {
	if ctx.Done() == nil {
		return l.Bounded(work)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := within(ctx, func() (struct{}, error) { return struct{}{}, l.Bounded(work) }, nil)
	return err
}

func timeoutError(timeout time.Duration) error {
	return fmt.Errorf("%w within %s", ErrTimeout, timeout)
}

// watch follows the broker's notices until the link ends.
func (l *Link) watch(notices <-chan amqp.Blocking) {
	defer close(l.ended)
	for notice := range notices {
		var next *blockage
		if notice.Active {
			next = &blockage{reason: text.Line(notice.Reason, 255), lifted: make(chan struct{})}
		}
		if previous := l.blocked.Swap(next); previous != nil {
			close(previous.lifted)
		}
	}
}

// blockedError returns nil unless the broker blocks the link, or did when the link ended.
func (l *Link) blockedError() error {
	if blocked := l.blocked.Load(); blocked != nil {
		return fmt.Errorf("%w (%s)", ErrBlocked, blocked.reason)
	}
	return nil
}

// withAlarm adds to err that the broker blocks the link, if it does. The link may be nil.
func withAlarm(err error, link *Link) error {
	if link != nil {
		if blocked := link.blockedError(); blocked != nil {
			return fmt.Errorf("%w: %w", blocked, err)
		}
	}
	return err
}

// awaitUnblocked returns when the broker reads from the link, or the link has ended.
func (l *Link) awaitUnblocked() {
	for blocked := l.blocked.Load(); blocked != nil; blocked = l.blocked.Load() {
		select {
		case <-blocked.lifted:
		case <-l.ended:
			return
		}
	}
}

// AtLeast reports whether the broker is of the given version or a later one.
func (l *Link) AtLeast(major, minor int) bool {
	version, _ := l.Properties["version"].(string)
	var itsMajor, itsMinor int
	_, _ = fmt.Sscanf(version, "%d.%d", &itsMajor, &itsMinor)
	return itsMajor > major || itsMajor == major && itsMinor >= minor
}

func (l *Link) hangUp() {
	defer time.AfterFunc(closeTimeout, l.Cut).Stop()
	_ = l.Close()
	l.Cut()
}
