package topology

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
)

const (
	// repairInterval is the time between routine repairs.
	repairInterval = 5 * time.Second
	// vanishedShows is how long Health tells of a queue that was found deleted.
	vanishedShows = time.Minute
)

// Watch repairs the topology at intervals and after a lost connection, until ctx ends.
// The broker dead-letters into a missing exchange without a word, so waiting for a publish to fail is not enough.
func (d *Declarer) Watch(ctx context.Context, reconnect backoff.Exponential) {
	var watched *broker.Link
	var lost chan *amqp.Error
	for failures := 0; ; {
		link, err := d.connection.Link(ctx)
		if err == nil {
			// A broker that was out of reach may have lost anything.
			choose := d.routineRound
			if link != watched {
				watched, lost, choose = link, link.NotifyClose(make(chan *amqp.Error, 1)), d.fullRound
			}
			failures = 0
			_ = d.repairRound(ctx, time.Now(), choose) // Health tells of it.
			select {
			case <-time.After(repairInterval):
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

// Repair restores whatever is missing from any plan, unless such a repair has begun since the given time.
// So when a thousand publishes find a queue missing, it is declared once.
func (d *Declarer) Repair(ctx context.Context, since time.Time) error {
	return d.repairRound(ctx, since, d.fullRound)
}

func (d *Declarer) repairRound(ctx context.Context, since time.Time, choose func(context.Context) (round, error)) error {
	release, err := d.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	if d.lastRepair.After(since) {
		return d.repairError()
	}

	started := time.Now()
	due, err := choose(ctx)
	if err == nil {
		err = d.repairDue(ctx, due, started)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	err = errors.Join(d.brokenEndpoints(), err)
	if before := d.repairError(); err != nil && (before == nil || before.Error() != err.Error()) {
		d.logger.Error("Cannot keep the topology whole", err, nil)
	}
	if due.full {
		d.lastRepair = started
	}
	d.repairErr.Store(&err)
	return err
}

// repairDue returns an error if the broker is out of reach, where each further step would wait for a timeout too.
func (d *Declarer) repairDue(ctx context.Context, due round, started time.Time) error {
	for _, known := range due.endpoints {
		err := known.unbound
		if err == nil {
			err = d.repair(ctx, known.Endpoint, started)
		}
		if err == nil {
			err = d.bindSpareIfDoubted(ctx, known.Endpoint)
		}
		if err != nil && !broker.IsRefusal(err) && !errors.Is(err, ErrUnfit) {
			return err
		}
		d.change(known.id(), func(e *knownEndpoint) { e.checkedAt, e.broken = time.Now(), err })
	}
	for _, queue := range due.queues {
		if _, err := d.inspect(ctx, queue, started); err != nil {
			return err
		}
	}
	return nil
}

// change edits what is known of an endpoint, unless it has been forgotten.
func (d *Declarer) change(id endpointID, edit func(*knownEndpoint)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if known, ok := d.endpoints[id]; ok {
		edit(&known)
		d.endpoints[id] = known
	}
}

func (d *Declarer) brokenEndpoints() error {
	var failures []error
	for _, known := range d.watched() {
		failures = append(failures, known.broken)
	}
	return errors.Join(failures...)
}

// Count returns how many messages are ready in a queue, and how many consumers it has.
func (d *Declarer) Count(ctx context.Context, queue string) (amqp.Queue, error) {
	return d.connection.Count(ctx, queue)
}

// inspect notes a work queue's counts. One that is gone is forgotten: its subscriber prepares it anew, if it still has one.
func (d *Declarer) inspect(ctx context.Context, name string, started time.Time) (gone bool, _ error) {
	queue, err := d.Count(ctx, name)

	d.mu.Lock()
	defer d.mu.Unlock()
	known, isKnown := d.queues[name]
	switch {
	case broker.HasCode(err, amqp.ResourceLocked), broker.HasCode(err, amqp.AccessRefused):
	case broker.HasCode(err, amqp.NotFound):
		if broker.IsDeleted(err) && known.since.Before(started) {
			delete(d.queues, name)
			maps.DeleteFunc(d.endpoints, func(_ endpointID, e knownEndpoint) bool { return e.Work == name })
			return true, nil
		}
	case err != nil:
		return false, fmt.Errorf("cannot check queue %q: %w", name, err)
	default:
		known.counts = queue
	}
	if isKnown {
		known.checkedAt = time.Now()
		d.queues[name] = known
	}
	return false, nil
}

func (d *Declarer) repair(ctx context.Context, e Endpoint, started time.Time) error {
	var err error
	if d.mayDeclare {
		err = d.ask(ctx, e.lookUpAndBind)
	} else {
		err = d.check(ctx, e)
	}
	// What served a deleted work queue is not wanted back.
	if e.Work != "" && broker.HasCode(err, amqp.NotFound) {
		if gone, err := d.inspect(ctx, e.Work, started); gone || err != nil {
			return err
		}
	}
	switch {
	case err == nil, !d.mayDeclare:
		return err
	case broker.HasCode(err, amqp.ResourceLocked):
		return d.checkExclusive(ctx, e)
	case !broker.HasCode(err, amqp.NotFound):
		return fmt.Errorf("cannot check queue %q: %w", e.Queue, err)
	case broker.IsDeleted(err) && e.Arguments != nil:
		loss := fmt.Errorf("queue %q was deleted, with any messages in it; if a policy did that, spillway doctor finds it", e.Queue)
		d.vanished.Raise(e.Queue, loss, vanishedShows)
		d.logger.Error("Queue has vanished, and is declared again", loss, watermill.LogFields{"queue": e.Queue})
	default:
		d.doubtBindingsOf(e.Exchange)
		d.logger.Error("The way to a queue is missing, and is declared again", err, watermill.LogFields{"queue": e.Queue})
	}
	return d.declare(ctx, e, d.ask)
}

// lookUpAndBind makes the binding again, since AMQP cannot ask whether one exists.
func (e Endpoint) lookUpAndBind(channel *amqp.Channel) error {
	if err := e.lookUpQueue(channel); err != nil || e.Exchange == "" {
		return err
	}
	return e.bindAndLookUp(channel)
}

// checkExclusive is for the way to an exclusive queue, which no connection but its subscriber's can see or bind.
func (d *Declarer) checkExclusive(ctx context.Context, e Endpoint) error {
	if e.Exchange == "" {
		return nil
	}
	err := d.ask(ctx, e.lookUpExchange)
	if !broker.HasCode(err, amqp.NotFound) {
		return err
	}
	err = fmt.Errorf("retries cannot come back to the exclusive queue %q until its subscriber starts again: %w", e.Queue, err)
	d.change(e.id(), func(known *knownEndpoint) { known.unbound, known.broken = err, err })
	return err
}

// checkExclusivesOn comes before an exchange is declared. Afterwards, nothing would show that it had been deleted with their bindings.
func (d *Declarer) checkExclusivesOn(ctx context.Context, exchange string) {
	d.mu.RLock()
	var ways []Endpoint
	for _, known := range d.endpoints {
		if known.exclusive && known.Exchange == exchange {
			ways = append(ways, known.Endpoint)
		}
	}
	d.mu.RUnlock()
	for _, e := range ways {
		_ = d.checkExclusive(ctx, e) // Health tells of it.
	}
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

// LatestCount is Count for a work queue as of the latest repair, and costs the broker nothing.
func (d *Declarer) LatestCount(queue string) amqp.Queue {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.queues[queue].counts
}
