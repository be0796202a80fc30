package keylog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/guard"
	"github.com/spillway/spillway/internal/header"
)

const (
	consumerTag = "spillway"
	prefetch    = 1000
	// maxChunk is the most entries that the broker stores together.
	maxChunk = 65535
	// quietCheck is how often a reading looks whether it is behind the stream.
	quietCheck = 10 * time.Second
)

var errUpToDate = errors.New("the stream has no further entry")

// reading is one pass over the stream from its first entry, on a channel of its own.
type reading struct {
	link       *broker.Link
	channel    *amqp.Channel
	deliveries <-chan amqp.Delivery
	table      *table
	// loggedMalformed keeps a flood of malformed entries to one line.
	loggedMalformed bool
}

func (r *reading) close() { _ = r.link.Bounded(r.channel.Close) }

func offsetOf(d *amqp.Delivery) int64 {
	offset, _ := d.Headers[header.StreamOffset].(int64)
	return offset
}

// read begins a reading at the stream's "first" entry, or at its "last" chunk.
func (l *Log) read(ctx context.Context, from string, prefetch int) (_ *reading, err error) {
	r := &reading{table: newTable()}
	if r.link, err = l.config.Connection.Link(ctx); err != nil {
		return nil, err
	}
	if err := r.link.Bounded(func() (err error) {
		if r.channel, err = r.link.Channel(); err != nil {
			return err
		}
		if err := r.channel.Qos(prefetch, 0, false); err != nil {
			return err
		}
		r.deliveries, err = r.channel.Consume(l.config.Stream, consumerTag, false, false, false, false, amqp.Table{header.StreamOffset: from})
		return err
	}); err != nil {
		l.config.Connection.RenewIfRefused(ctx, r.link, err)
		return nil, err
	}
	return r, nil
}

// lastOffset returns that of the stream's last entry, or -1.
func (l *Log) lastOffset(ctx context.Context) (int64, error) {
	r, err := l.read(ctx, "last", maxChunk)
	if err != nil {
		return 0, err
	}
	defer r.close()
	ctx, cancel := context.WithTimeoutCause(ctx, l.config.Connection.Timeout()+broker.EmptyStreamWait, broker.ErrTimeout)
	defer cancel()
	first, err := broker.FirstEntry(ctx, r.deliveries, func(ctx context.Context) error { return l.publish(ctx, entry{}) })
	if first == nil {
		return -1, err
	}
	// The broker sends a chunk in one go, so the rest is ahead of its answer to a cancel.
	if err := r.link.Bounded(func() error { return r.channel.Cancel(consumerTag, false) }); err != nil {
		return 0, err
	}
	last := offsetOf(first)
	for d := range r.deliveries {
		last = offsetOf(&d)
	}
	return last, nil
}

// catchUp reads the stream into a new table, which takes the old one's place once it is complete.
// Going on from the old offset would miss what was trimmed meanwhile, and all of a stream that was declared anew.
func (l *Log) catchUp(ctx context.Context, again bool) (_ *reading, err error) {
	defer func() {
		if err != nil {
			err = l.readError(err)
		}
	}()
	last, err := l.lastOffset(ctx)
	if err != nil {
		return nil, err
	}
	r, err := l.read(ctx, "first", prefetch)
	if err != nil {
		return nil, err
	}
	var seen []string
	for r.table.offset < last {
		d, err := r.next(ctx, time.After(l.config.Connection.Timeout()))
		if err != nil {
			r.close()
			return nil, err
		}
		id, _ := l.take(r, &d)
		seen = append(seen, id)
	}
	for _, hold := range l.adopt(r.table, seen) {
		if again {
			l.tellOfRelease(&hold)
		}
	}
	return r, nil
}

func (l *Log) readError(cause error) error {
	return fmt.Errorf("cannot read the list of keys in %q: %w", l.config.Stream, cause)
}

func (r *reading) next(ctx context.Context, timeout <-chan time.Time) (amqp.Delivery, error) {
	select {
	case d, open := <-r.deliveries:
		if !open {
			return d, broker.ErrConsumerEnded
		}
		return d, d.Ack(false)
	case <-timeout:
		return amqp.Delivery{}, broker.ErrTimeout
	case <-ctx.Done():
		return amqp.Delivery{}, ctx.Err()
	}
}

// take applies a delivery to the reading's table.
func (l *Log) take(r *reading, d *amqp.Delivery) (id string, released *Hold) {
	e, err := parseEntry(d.Body)
	if err != nil {
		if e = (entry{}); !r.loggedMalformed {
			r.loggedMalformed = true
			l.config.Logger.Error("The list of keys has malformed entries, which are ignored", guard.Loggable(err),
				watermill.LogFields{"stream": l.config.Stream, "offset": offsetOf(d)})
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.table.offset = offsetOf(d); r.table.firstOffset < 0 {
		r.table.firstOffset = r.table.offset
	}
	r.table.size += int64(len(d.Body) + len(d.Exchange) + len(d.RoutingKey) + entryOverhead)
	return e.ID, r.table.apply(e)
}

// adopt makes a complete table the Log's, and returns the holds that were released since the old one.
func (l *Log) adopt(t *table, seen []string) (released []Hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.table
	// Nothing that the old table has missed is trimmed away, so a hold that the new one knows nothing of was deleted with the stream.
	if t.firstOffset <= old.offset {
		t.inherit(old)
	}
	for _, hold := range t.holds() {
		if before, _ := old.hold(hold.Digest); hold.ReleasedBy != "" && before.ReleasedBy == "" {
			released = append(released, hold)
		}
	}
	l.table, l.trouble = t, nil
	l.missedEntry.Store(false)
	l.announce(seen...)
	return released
}

// announce is called with l.mu held.
func (l *Log) announce(ids ...string) {
	for _, id := range ids {
		if seen := l.expected[id]; seen != nil {
			close(seen)
			delete(l.expected, id)
		}
	}
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *Log) tellOfRelease(hold *Hold) {
	if hold != nil && l.config.OnRelease != nil {
		l.config.OnRelease(*hold)
	}
}

// follow keeps the table up to date until the Log is closed.
func (l *Log) follow(r *reading) {
	for {
		err := l.readError(l.readOn(r))
		r.close()
		for failures := 1; err != nil; failures++ {
			if l.open.Err() != nil {
				return
			}
			l.noteTrouble(err)
			flow.Sleep(l.config.Reconnect.After(failures), l.open.Done())
			r, err = l.catchUp(l.open, true)
		}
		_ = l.restate(l.open) // If this fails, the next write tries again.
	}
}

func (l *Log) readOn(r *reading) error {
	quiet := time.NewTicker(quietCheck)
	defer quiet.Stop()
	for {
		d, err := r.next(l.open, quiet.C)
		if errors.Is(err, broker.ErrTimeout) {
			d, err = l.nextIfBehind(r)
		}
		if errors.Is(err, errUpToDate) {
			continue
		}
		if err != nil {
			return err
		}
		l.missedEntry.Store(false)
		id, released := l.take(r, &d)
		l.tellOfRelease(released)
		l.mu.Lock()
		l.announce(id)
		l.mu.Unlock()
	}
}

// nextIfBehind finds a reading that has stopped without a word, as one can after its node was cut off from the cluster.
// It then cuts the connection too, since the next may reach another node.
func (l *Log) nextIfBehind(r *reading) (amqp.Delivery, error) {
	last, err := l.lastOffset(l.open)
	if err != nil {
		return amqp.Delivery{}, err
	}
	if missed := l.missedEntry.Swap(false); last <= r.table.offset && !missed {
		return amqp.Delivery{}, errUpToDate
	}
	d, err := r.next(l.open, time.After(l.config.Connection.Timeout()))
	if errors.Is(err, broker.ErrTimeout) {
		r.link.Cut()
	}
	return d, err
}

func (l *Log) noteTrouble(err error) {
	l.mu.Lock()
	first := l.trouble == nil
	l.trouble = err
	l.mu.Unlock()
	if first {
		l.config.Logger.Error("The list of keys is out of reach, and will be read again", err, nil)
	}
}

// await waits for something that reading the stream brings, for the broker timeout at most.
func (l *Log) await(ctx context.Context, signal <-chan struct{}) error {
	select {
	case <-signal:
		return nil
	case <-time.After(l.config.Connection.Timeout()):
		l.missedEntry.Store(true)
		return cmp.Or(l.Health(), l.readError(broker.ErrTimeout))
	case <-l.open.Done():
		return l.readError(broker.ErrClosed)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// awaitEnd returns once the table has the stream's last entry.
func (l *Log) awaitEnd(ctx context.Context) error {
	last, err := l.lastOffset(ctx)
	for err == nil {
		l.mu.RLock()
		reached, changed := l.table.offset >= last, l.changed
		l.mu.RUnlock()
		if reached {
			return nil
		}
		err = l.await(ctx, changed)
	}
	return err
}
