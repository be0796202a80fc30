package broker

import (
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// farewell is how long a broker gets to answer a close. One in a memory alarm never does.
const farewell = time.Second

// ErrTimeout means that the broker did not answer, so whatever was asked of it may or may not be done.
var ErrTimeout = errors.New("no answer from the broker")

// Link is one AMQP connection. It is never revived, so nothing of a dead link can reach a new one.
type Link struct {
	*amqp.Connection

	socket  net.Conn
	timeout time.Duration
	cut     atomic.Bool
}

func (l *Link) usable() bool { return l != nil && !l.cut.Load() && !l.IsClosed() }

// Cut closes the socket. The client's calls take no deadline, and this is what frees them.
func (l *Link) Cut() {
	l.cut.Store(true)
	_ = l.socket.Close()
}

// Bounded runs work, and cuts the link if that outlasts the timeout.
func (l *Link) Bounded(work func() error) error {
	timer := time.AfterFunc(l.timeout, l.Cut)
	err := work()
	if !timer.Stop() && err != nil {
		return l.timeoutError()
	}
	return err
}

func (l *Link) timeoutError() error {
	return fmt.Errorf("%w within %s (is a memory or disk alarm on?)", ErrTimeout, l.timeout)
}

// AtLeast reports whether the broker is of the given version or a later one.
func (l *Link) AtLeast(major, minor int) bool {
	version, _ := l.Properties["version"].(string)
	var itsMajor, itsMinor int
	_, _ = fmt.Sscanf(version, "%d.%d", &itsMajor, &itsMinor)
	return itsMajor > major || itsMajor == major && itsMinor >= minor
}

func (l *Link) hangUp() {
	defer time.AfterFunc(farewell, l.Cut).Stop()
	_ = l.Close()
	l.Cut()
}

// HasCode reports whether the broker refused something with the given AMQP reply code.
func HasCode(err error, code int) bool {
	var refusal *amqp.Error
	return errors.As(err, &refusal) && refusal.Code == code
}
