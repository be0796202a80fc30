package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/testbroker"
)

const (
	// infancy is how long after its declaration a quorum queue can be broken for good by a kill of its node.
	infancy = 8 * time.Second
	// silence is how long the handlers must be idle, with every queue empty, before a missing message counts as lost.
	silence = 10 * time.Second
	// countsAge is how old a quorum queue's count of its messages can be.
	countsAge = 700 * time.Millisecond
)

// run is a scenario in progress.
type run struct {
	stage
	result
	ledger     *ledger
	sent       int
	declaredAt time.Time
}

// play runs a scenario. An error means that it did not reach its end; what the ledger found is in the result.
func play(ctx context.Context, s scenario, o options) (result, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	started := time.Now()
	r := &run{result: result{scenario: s}, ledger: newLedger(workload{o.seed}, s.promise(), s.messages())}
	defer r.tearDown()

	r.abort = abort
	err := r.setUp(ctx, o)
	if err == nil {
		r.declaredAt = time.Now()
		err = r.perform(ctx, plan(s.faults, chanceFor(s.name, o.seed)))
	}
	r.balance, r.took = r.ledger.audit(r.faults), time.Since(started)
	return r.result, err
}

func (r *run) setUp(ctx context.Context, o options) (err error) {
	dir := filepath.Join(o.logs, r.scenario.name)
	if err := r.startBrokers(ctx, o, dir, r.scenario.nodes, consumerTimeout); err != nil {
		return err
	}
	if r.database, err = newDatabase(dir); err != nil {
		return err
	}
	if err := r.brokers.do(declareOutputs); err != nil {
		return err
	}
	r.hear = func(heard report) {
		if heard.Call != nil {
			r.ledger.recordCall(*heard.Call)
		}
	}
	config := r.scenario.service
	if config.Settings.Concurrency > 1 && !config.Inbox {
		config.Work = work
	}
	for range r.scenario.nodes {
		if err := r.addConsumer(ctx, config); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) perform(ctx context.Context, steps []step) error {
	if err := r.warmUp(ctx); err != nil {
		return err
	}
	for _, s := range steps {
		if err := r.burstWith(ctx, s); err != nil {
			// Settling tells messages that are stuck in a queue from those that are gone.
			return errors.Join(fmt.Errorf("%s: %w", s.name, err), r.settle(ctx))
		}
	}
	if err := r.settle(ctx); err != nil {
		return err
	}
	// The broker takes a moment to notice a connection that has died.
	if err := retry(ctx, "the consumers to give back their resources", func() (err error) {
		if r.after, err = r.measure(ctx); err != nil || r.scenario.service.AckBeforeConfirm {
			return err
		}
		return r.leaks()
	}); err != nil {
		return err
	}
	return r.stopConsumers(ctx)
}

func (r *run) warmUp(ctx context.Context) error {
	version, err := r.brokers.version()
	if err != nil {
		return err
	}
	log.Printf("%s: %d messages and %d faults on %d node(s) of RabbitMQ %s",
		r.scenario.name, r.scenario.messages(), len(r.scenario.faults), len(r.brokers), version)
	r.sent = warmUp
	if err := publish(ctx, r.brokers, r.ledger, 0, r.sent); err != nil {
		return err
	}
	if err := r.settle(ctx); err != nil {
		return err
	}
	r.before, err = r.measure(ctx)
	return err
}

// burstWith strikes in the middle of a burst of messages, and returns when all of them have reached a handler.
func (r *run) burstWith(ctx context.Context, s step) error {
	if s.endsBroker {
		if err := pause(ctx, infancy-time.Since(r.declaredAt)); err != nil {
			return err
		}
	}
	if s.needsEmptyQueues {
		if err := r.settle(ctx); err != nil {
			return err
		}
	}
	var leader *testbroker.Node
	if err := retry(ctx, "the work queue's leader", func() (err error) {
		leader, err = r.brokers.leaderOf(workQueue)
		return err
	}); err != nil {
		return err
	}

	first := r.sent
	if s.needsEmptyQueues {
		if err := r.strike(ctx, s, leader); err != nil {
			return err
		}
		// Spillway declares the queues again in the course of the burst.
		defer func() { r.declaredAt = time.Now() }()
	}
	r.sent += r.scenario.burst
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return publish(ctx, r.brokers, r.ledger, first, r.sent) })
	group.Go(func() error {
		if !s.needsEmptyQueues {
			if err := r.awaitReached(ctx, first+int(s.after*float64(r.scenario.burst))); err != nil {
				return err
			}
			if err := r.strike(ctx, s, leader); err != nil {
				return err
			}
		}
		// The outputs so far have had to survive the fault in the broker. What this misses, settle collects.
		_ = collectOutputs(r.brokers, r.ledger)
		return r.awaitReached(ctx, r.sent)
	})
	return group.Wait()
}

func (r *run) strike(ctx context.Context, s step, leader *testbroker.Node) error {
	b := &blow{stage: &r.stage, run: r, node: leader, consumer: r.latestCaller(), links: r.proxies}
	reached, _ := r.ledger.progress()
	r.faults++
	if reached < r.sent {
		r.underLoad++
	}
	log.Printf("%s: %2d. %s (%s, at message %d of %d)",
		r.scenario.name, r.faults, s.name, s.lasts.Round(100*time.Millisecond), reached, r.sent)
	return s.strike(ctx, b)
}

func (r *run) awaitReached(ctx context.Context, messages int) error {
	ctx, cancel := patiently(ctx, fmt.Sprintf("%d messages to reach a handler", messages))
	defer cancel()
	return r.ledger.awaitReached(ctx, messages)
}

// settle replays what that cures, empties the queues into the ledger, and returns when no message is on its way any more.
// Until then parked messages stay in the broker, and have to survive the faults there.
func (r *run) settle(ctx context.Context) error {
	parking := []string{names.Error.Queue, names.DeadLetter.Queue}
	err := retry(ctx, "the queues to empty", func() error {
		if err := r.checkIdle(countsAge, append(parking, outputs)...); err != nil {
			return err
		}
		for _, queue := range parking {
			if err := r.replay(ctx, errorqueue.Config{Queue: queue}); err != nil {
				return err
			}
			if err := collectParked(r.brokers, r.ledger, r.scenario, queue); err != nil {
				return err
			}
		}
		if err := collectOutputs(r.brokers, r.ledger); err != nil {
			return err
		}
		if r.ledger.audit(r.faults).incomplete() {
			return r.checkIdle(silence)
		}
		return r.checkIdle(countsAge)
	})
	return errors.Join(err, readEffects(r.database, r.ledger))
}

// checkIdle returns an error unless no handler has been called for so long, and all queues but the excepted ones are empty.
func (r *run) checkIdle(since time.Duration, except ...string) error {
	if _, calledAt := r.ledger.progress(); time.Since(calledAt) < since {
		return errors.New("the handlers are still busy")
	}
	return r.brokers.checkEmpty(except...)
}
