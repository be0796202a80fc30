// Package keylog keeps a work queue's held keys, and its number of partitions, in a stream that all replicas read.
//
// Each change is an entry, and the stream's order decides between writers. The broker trims the stream to a fixed size,
// so whoever writes first restates anything that is still true and has come near the old end.
package keylog

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
)

// restateAtOnce is how many restatements await their confirms together.
const restateAtOnce = 64

// Config describes a Log.
type Config struct {
	// Stream is the stream's name. It must exist.
	Stream string
	// Connection reads the stream. It must not be one that publishes, which a memory alarm would stall.
	Connection *broker.Connection
	// Publish returns once the broker has confirmed that the message is in the stream.
	Publish   func(context.Context, amqp.Publishing) error
	Reconnect backoff.Exponential
	Logger    watermill.LoggerAdapter
	// OnRelease, if set, is told when an operator has released a key since Open. It must neither wait nor write to the Log.
	OnRelease func(Hold)
}

// Log follows the stream until Close, across lost connections. It is safe for concurrent use.
type Log struct {
	config  Config
	open    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// missedEntry is set if an entry that is known to exist has not come, until any does.
	missedEntry atomic.Bool

	mu    sync.RWMutex
	table *table
	// trouble is why the table is not being kept up to date.
	trouble error
	// changed is closed and replaced at each entry, and expected has a channel to close for some entries' IDs.
	changed  chan struct{}
	expected map[string]chan struct{}
}

// Open reads the stream, and changes no hold. In a cluster the latest entries may still be on their way: see [Log.Sync].
func Open(ctx context.Context, config Config) (*Log, error) {
	l := &Log{config: config, table: newTable(), changed: make(chan struct{}), expected: map[string]chan struct{}{}}
	first, err := l.catchUp(ctx, false)
	if err != nil {
		return nil, err
	}
	l.open, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	l.running.Go(func() { l.follow(first) })
	return l, nil
}

// Close stops following the stream.
func (l *Log) Close() {
	l.stop()
	l.running.Wait()
}

// Health returns an error while the stream cannot be read.
func (l *Log) Health() error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.trouble
}

// Hold returns the hold of the key with this digest, if it has one.
func (l *Log) Hold(digest string) (Hold, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.table.hold(digest)
}

// Holds returns every hold, the oldest first.
func (l *Log) Holds() []Hold {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.table.holds()
}

// Len returns the number of holds.
func (l *Log) Len() int {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.table.held
}

// Layout returns the layout in force.
func (l *Log) Layout() Layout {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.table.layout
}

// Changed returns a channel that is closed when anything may have changed.
func (l *Log) Changed() <-chan struct{} {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.changed
}

// Sync returns once the Log has every entry that was confirmed, to any writer, before the call.
func (l *Log) Sync(ctx context.Context) error {
	err := l.write(ctx, entry{})
	if errors.Is(err, broker.ErrBlocked) {
		// Consumers must be able to start in an alarm. Nobody has written since it began, so the stream's end is certain.
		return l.awaitEnd(ctx)
	}
	return err
}

// Put begins or replaces a hold. Like every change, it returns once the entry is confirmed and this Log has read it.
// After an error the change may or may not have been made.
func (l *Log) Put(ctx context.Context, hold Hold) error {
	hold = hold.bounded()
	return l.write(ctx, entry{Hold: &hold})
}

// End ends the hold of the key with this digest.
func (l *Log) End(ctx context.Context, digest string) error { return l.write(ctx, entry{End: digest}) }

// Release makes a hold Releasing on an operator's word, unless another message holds the key by then.
func (l *Log) Release(ctx context.Context, digest, message, by string) error {
	return l.write(ctx, entry{Release: &release{digest, message, Hold{ReleasedBy: by}.bounded().ReleasedBy}})
}

// BeforeReplay is called before a parked message is sent back, and replayed once the broker has confirmed that.
// If the message holds the key, replayed makes the hold Replayed, unless the message's outcome has been written meanwhile.
func (l *Log) BeforeReplay(digest, message string) (replayed func(context.Context) error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	r := l.table.records[digest]
	if r == nil || r.hold == nil || r.hold.Message != message || r.hold.State != Parked {
		return func(context.Context) error { return nil }
	}
	hold, version := *r.hold, r.version
	hold.State, hold.Destination = Replayed, ""
	return func(ctx context.Context) error { return l.write(ctx, entry{Hold: &hold, AsOf: &version}) }
}

// ErrSuperseded means that somebody else has replaced the layout.
var ErrSuperseded = errors.New("another reader has taken over the partitions")

// ReplaceLayout puts a layout of so many partitions in place of the old one, unless another has taken that place.
func (l *Log) ReplaceLayout(ctx context.Context, old Layout, partitions int) (Layout, error) {
	next := Layout{Partitions: partitions, Term: old.Term + 1, Claim: rand.Text()}
	if err := l.write(ctx, entry{Layout: &next}); err != nil {
		return Layout{}, err
	}
	if l.Layout() != next {
		return Layout{}, ErrSuperseded
	}
	return next, nil
}

// Expect returns a new token, and a channel that is closed when any replica has called [Log.Signal] with it. Call forget afterwards.
func (l *Log) Expect() (token string, signalled <-chan struct{}, forget func()) {
	token, seen := rand.Text(), make(chan struct{})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expected[token] = seen
	return token, seen, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.expected, token)
	}
}

// Signal answers a [Log.Expect].
func (l *Log) Signal(ctx context.Context, token string) error {
	if err := l.restate(ctx); err != nil {
		return err
	}
	return l.publish(ctx, entry{ID: token})
}

func (l *Log) write(ctx context.Context, e entry) error {
	if err := e.check(); err != nil {
		return fmt.Errorf("invalid entry for %q: %w", l.config.Stream, err)
	}
	if err := l.restate(ctx); err != nil {
		return err
	}
	token, seen, forget := l.Expect()
	defer forget()
	e.ID = token
	if err := l.publish(ctx, e); err != nil {
		return err
	}
	return l.await(ctx, seen)
}

func (l *Log) publish(ctx context.Context, e entry) error {
	body, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return l.config.Publish(ctx, amqp.Publishing{Body: body, DeliveryMode: amqp.Persistent})
}

func (l *Log) restate(ctx context.Context) error {
	l.mu.Lock()
	due := l.table.review()
	l.mu.Unlock()

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(restateAtOnce)
	for _, e := range due {
		group.Go(func() error { return l.publish(ctx, e) })
	}
	err := group.Wait()
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.table.reviewAt = 0
	}
	return err
}
