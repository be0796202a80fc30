// Package errorqueue reads, replays and drops the messages in a RabbitMQ error queue.
// It is the library under the spillway command.
//
// It understands messages parked by Spillway, by Spring AMQP's republish recoverer,
// by Watermill's PoisonQueue, by MassTransit, NServiceBus and Rebus, and by the broker's dead-lettering.
//
// # Looking
//
// AMQP cannot peek. Each operation takes delivery of every message that the queue held when it
// began, and hands back, in order, those that it does not remove. So an operation always ends,
// and loses nothing if its process dies. But a quorum queue counts each look as a delivery,
// and by default RabbitMQ 4 drops a message at the 21st. The parking queues that Spillway declares
// are safe from that; raise the delivery limit of any other before you look at it, and set Config.Warn.
//
// Operations take turns by a lock: an exclusive queue, named after the error queue with ".spillway-lock" added.
package errorqueue

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/codec"
	"github.com/spillway/spillway/errorqueue/internal/unreadable"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/topology"
)

const (
	defaultQueue   = "error.queue"
	defaultTimeout = 30 * time.Second
	// maxShortString is the most bytes that AMQP can encode in a name or a property.
	maxShortString = 255
)

var (
	// ErrNoQueue means that the error queue, or the queue that a message was to go to, does not exist.
	ErrNoQueue = errors.New("no such queue")
	// ErrBusy means that another operation or a service is reading the queue, which would hide messages from this one.
	ErrBusy = errors.New("the queue has another consumer")
)

// Config says which queue to open.
type Config struct {
	// URL is the broker's amqp or amqps URL. No error ever shows its password.
	URL string
	// TLS, if set, is used for an amqps URL in place of the URL's own TLS parameters.
	TLS *tls.Config
	// Credentials, if set, replaces the URL's login, as preset.WithCredentials does. A token is renewed before it expires.
	Credentials func(ctx context.Context) (user, password string, err error)
	// Queue is the queue's name. The default is "error.queue".
	Queue string
	// Timeout bounds each wait for the broker. The default is 30 seconds.
	Timeout time.Duration
	// Wait is how long an operation waits for its turn while the queue is busy. The default is to fail with ErrBusy at once.
	Wait time.Duration
	// Codecs decodes bodies for Selection.Body and Selection.Search. The default goes by what each message declares.
	Codecs *codec.Set
	// Progress, if set, is called as an operation comes to each message, on the operation's goroutine.
	Progress func(done, total int)
	// Warn, if set, is told what an operator should know although the operation goes on, such as that
	// more looks would destroy messages. It is called on the operation's goroutine.
	Warn func(error)
}

// Queue is a queue of failed messages. It is safe for concurrent use,
// but an operation that reads messages fails with ErrBusy while another is under way, unless Config.Wait is set.
type Queue struct {
	name          string
	timeout, wait time.Duration
	codecs        *codec.Set
	progress      func(done, total int)

	// hasForwarded is set for a partition, or the queue of a held key.
	hasForwarded bool

	warn func(error)
	// user is who logs in to the broker, if the URL tells.
	user string
	// inUse is set during an operation, and guards declared.
	inUse    atomic.Bool
	declared *topology.Form

	// A memory alarm stalls a connection that publishes, and a call of Depth that times out
	// costs its connection. Neither may happen to the one that holds messages. Each is dialled when first needed.
	reading, writing, counting *broker.Connection
	publisher                  *broker.Publisher
	// spooling pauses the connections that receive messages while it is locked.
	spooling *sync.Mutex
}

// Open connects to the broker and checks that the queue exists. It refuses the queue of a key that is held.
func Open(ctx context.Context, config Config) (*Queue, error) {
	if config.Timeout < 0 {
		return nil, fmt.Errorf("the timeout is %s, and must not be negative", config.Timeout)
	}
	reach := broker.Config{URI: config.URL, TLS: config.TLS, Credentials: config.Credentials, Timeout: cmp.Or(config.Timeout, defaultTimeout)}
	spooling := new(sync.Mutex)
	filtered, err := unreadable.Filtered(reach, spooling)
	if err != nil {
		return nil, err
	}
	q := &Queue{
		name:     cmp.Or(config.Queue, defaultQueue),
		timeout:  reach.Timeout,
		wait:     config.Wait,
		codecs:   config.Codecs,
		progress: config.Progress,
		reading:  broker.NewConnection(filtered, "spillway error queue reader"),
		writing:  broker.NewConnection(reach, "spillway error queue publisher"),
		counting: broker.NewConnection(filtered, "spillway error queue counter"),
		spooling: spooling,
		warn:     config.Warn,
	}
	_, q.hasForwarded = topology.WorkOfForwarded(q.name)
	q.publisher = broker.NewPublisher(q.writing)
	if q.warn == nil {
		q.warn = func(error) {}
	}
	if uri, err := amqp.ParseURI(config.URL); err == nil && config.Credentials == nil {
		q.user = uri.Username
	}
	if _, err = inspect(ctx, q.reading, q.name); err == nil {
		err = q.checkNotHeld(ctx)
	}
	if err != nil {
		_ = q.Close()
		return nil, err
	}
	return q, nil
}

// Close disconnects from the broker. The error is always nil.
func (q *Queue) Close() error {
	q.writing.Close()
	q.reading.Close()
	q.counting.Close()
	return nil
}
