package topology

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
)

const (
	// repairInterval is the least time between routine repairs. With many queues it grows, so that they take a twentieth of the time.
	repairInterval = 5 * time.Second
	repairShare    = 20
	// vanishedShows is how long Health tells of a queue that was found deleted.
	vanishedShows = time.Minute
)

// Watch repairs the topology at intervals and after a lost connection, until ctx ends.
// The broker dead-letters into a missing exchange without a word, so waiting for a publish to fail is not enough.
func (d *Declarer) Watch(ctx context.Context, reconnect backoff.Exponential) {
	var watched *broker.Link
	var lost chan *amqp.Error
	for failures := 0; ; {
		started := time.Now()
		link, err := d.connection.Link(ctx)
		if err == nil {
			if link != watched {
				watched, lost = link, link.NotifyClose(make(chan *amqp.Error, 1))
			}
			failures = 0
			_ = d.Repair(ctx, started) // Health tells of it.
			select {
			case <-time.After(max(repairInterval, repairShare*time.Since(started))):
				continue
			case <-lost:
			case <-ctx.Done():
			}
		}
		failures++
		select {
		case <-time.After(reconnect.After(failures)):
		case <-ctx.Done():
			return
		}
	}
}

// Repair restores whatever is missing from any plan, unless a repair has begun since the given time.
// So when a thousand publishes find a queue missing, it is declared once.
func (d *Declarer) Repair(ctx context.Context, since time.Time) error {
	release, err := d.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	if d.lastRepair.After(since) {
		return d.repairError()
	}

	started := time.Now()
	err = d.repairAll(ctx, started)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if before := d.repairError(); err != nil && (before == nil || before.Error() != err.Error()) {
		d.logger.Error("Cannot keep the topology whole", err, nil)
	}
	d.lastRepair = started
	d.repairErr.Store(&err)
	return err
}

func (d *Declarer) repairAll(ctx context.Context, started time.Time) (failures error) {
	d.mu.RLock()
	queues := slices.Collect(maps.Keys(d.queues))
	d.mu.RUnlock()
	for _, queue := range queues {
		if err := d.inspect(ctx, queue, started); err != nil {
			return err
		}
	}

	d.mu.RLock()
	endpoints := slices.Collect(maps.Values(d.endpoints))
	d.mu.RUnlock()
	// The ways home come first, since a wait queue that can be reached soon needs them.
	slices.SortFunc(endpoints, func(a, b knownEndpoint) int {
		return cmp.Or(len(a.Arguments)-len(b.Arguments), cmp.Compare(a.Queue, b.Queue))
	})
	for _, known := range endpoints {
		if known.err != nil {
			continue
		}
		err := known.unbound
		if err == nil {
			err = d.repair(ctx, known.Endpoint)
		}
		if failures = errors.Join(failures, err); err != nil && !broker.IsRefusal(err) {
			break // With the broker out of reach, each of the others would wait for a timeout too.
		}
	}
	return failures
}

// inspect notes whether a work queue is consumed. One that is gone is forgotten: its subscriber prepares it anew, if it still has one.
func (d *Declarer) inspect(ctx context.Context, name string, started time.Time) error {
	found := make(chan amqp.Queue, 1)
	err := d.onNewChannel(ctx, func(channel *amqp.Channel) error {
		queue, err := channel.QueueDeclarePassive(name, false, false, false, false, nil)
		found <- queue
		return err
	})

	d.mu.Lock()
	defer d.mu.Unlock()
	known := d.queues[name]
	switch {
	case broker.HasCode(err, amqp.ResourceLocked), broker.HasCode(err, amqp.AccessRefused):
	case broker.HasCode(err, amqp.NotFound):
		if broker.IsDeleted(err) && known.since.Before(started) {
			delete(d.queues, name)
			maps.DeleteFunc(d.endpoints, func(_ endpointID, e knownEndpoint) bool { return e.Work == name })
		}
	case err != nil:
		return fmt.Errorf("cannot check queue %q: %w", name, err)
	default:
		queue := <-found
		known.unconsumed = queue.Consumers == 0 && queue.Messages > 0
		d.queues[name] = known
	}
	return nil
}

func (d *Declarer) repair(ctx context.Context, e Endpoint) error {
	if e.Arguments == nil && e.Exchange == "" {
		return nil
	}
	if !d.mayDeclare {
		return d.check(ctx, e)
	}
	err := d.onNewChannel(ctx, func(channel *amqp.Channel) error {
		if err := e.lookUp(channel); err != nil || e.Exchange == "" {
			return err
		}
		// AMQP cannot ask whether a binding exists.
		return e.bind(channel)
	})
	switch {
	case err == nil:
		return nil
	case broker.HasCode(err, amqp.ResourceLocked):
		return d.checkExclusive(ctx, e)
	case !broker.HasCode(err, amqp.NotFound):
		return fmt.Errorf("cannot check queue %q: %w", e.Queue, err)
	case broker.IsDeleted(err) && e.Arguments != nil:
		loss := fmt.Errorf("queue %q was deleted, with any messages in it; if a policy did that, spillway doctor finds it", e.Queue)
		d.vanished.Raise(e.Queue, loss, vanishedShows)
		d.logger.Error("Queue has vanished, and is declared again", loss, watermill.LogFields{"queue": e.Queue})
	default:
		d.logger.Error("The way to a queue is missing, and is declared again", err, watermill.LogFields{"queue": e.Queue})
	}
	return d.declare(ctx, e, d.onNewChannel)
}

// checkExclusive is for the way to an exclusive queue, which no connection but its subscriber's can see or bind.
func (d *Declarer) checkExclusive(ctx context.Context, e Endpoint) error {
	if e.Exchange == "" {
		return nil
	}
	err := d.onNewChannel(ctx, e.lookUpExchange)
	if !broker.HasCode(err, amqp.NotFound) {
		return err
	}
	err = fmt.Errorf("retries cannot come back to the exclusive queue %q until its subscriber starts again: %w", e.Queue, err)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endpoints[e.id()] = knownEndpoint{Endpoint: e, unbound: err}
	return err
}

func (d *Declarer) repairError() error {
	if err := d.repairErr.Load(); err != nil {
		return *err
	}
	return nil
}

// Health returns why no repair can be made or what the latest one could not mend, and any queue that has lately vanished.
func (d *Declarer) Health() error {
	if err := d.connection.Health(); err != nil {
		return errors.Join(fmt.Errorf("cannot check the topology: %w", err), d.vanished.Err())
	}
	return errors.Join(d.repairError(), d.vanished.Err())
}

// Unconsumed reports whether the latest repair found messages in a work queue, and no consumer.
func (d *Declarer) Unconsumed(queue string) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.queues[queue].unconsumed
}
