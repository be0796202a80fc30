package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// infancy is how long after its declaration a quorum queue can be broken for good by a kill of its node.
	infancy = 8 * time.Second
	// silence is how long the handlers must be idle, with every queue empty, before a missing message counts as lost.
	silence = 10 * time.Second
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
func play(ctx context.Context, s scenario, seed uint64, toxiproxy, logs string) (result, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	started := time.Now()
	r := &run{result: result{scenario: s}, ledger: newLedger(workload{seed}, s.messages())}
	defer r.tearDown()

	err := r.setUp(ctx, abort, s, r.ledger, toxiproxy, logs)
	if err == nil {
		r.declaredAt = time.Now()
		chance := rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(s.name)))))
		err = r.perform(ctx, plan(s.faults, chance))
	}
	r.balance, r.took = r.audit(), time.Since(started)
	return r.result, err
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
	var leader int
	if err := retry(ctx, "the work queue's leader", func() (err error) {
		leader, err = r.brokers.leaderOf(workQueue)
		return err
	}); err != nil {
		return err
	}

	first := r.sent
	r.sent += r.scenario.burst
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return publish(ctx, r.brokers, r.ledger, first, r.sent) })
	group.Go(func() error {
		if err := r.awaitReached(ctx, first+int(s.after*float64(r.scenario.burst))); err != nil {
			return err
		}
		if err := r.strike(ctx, s, leader); err != nil {
			return err
		}
		return r.awaitReached(ctx, r.sent)
	})
	return group.Wait()
}

func (r *run) strike(ctx context.Context, s step, node int) error {
	b := blow{r.targets[node], s.streams}
	if err := s.inject(ctx, b); err != nil {
		return err
	}
	reached, _ := r.ledger.progress()
	r.faults++
	if reached < r.sent {
		r.underLoad++
	}
	log.Printf("%s: %2d. %s (node %d, %s, %d messages to go)",
		r.scenario.name, r.faults, s.name, node, s.lasts.Round(100*time.Millisecond), r.sent-reached)
	if err := pause(ctx, s.lasts); err != nil {
		return err
	}
	return s.repair(ctx, b)
}

func (r *run) awaitReached(ctx context.Context, messages int) error {
	ctx, cancel := patiently(ctx, fmt.Sprintf("%d messages to reach a handler", messages))
	defer cancel()
	return r.ledger.awaitReached(ctx, messages)
}

// settle empties the parking queues into the ledger, and returns when no message is on its way any more.
// Until then parked messages stay in the broker, and have to survive the faults there.
func (r *run) settle(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	collecting, stop := context.WithCancel(ctx)
	names := r.scenario.service.Settings.Topology
	for _, queue := range []string{names.Error.Queue, names.DeadLetter.Queue} {
		group.Go(func() error { return collect(collecting, r.brokers, r.ledger, queue) })
	}
	group.Go(func() error {
		defer stop()
		return retry(ctx, "the queues to empty", func() error {
			if _, calledAt := r.ledger.progress(); len(r.audit().lost) > 0 && time.Since(calledAt) < silence {
				return errors.New("the handlers are still busy")
			}
			return r.brokers.checkEmpty()
		})
	})
	return group.Wait()
}

func (r *run) audit() balance { return r.ledger.audit(r.scenario.service.attempts(), r.faults) }
