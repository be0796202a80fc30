package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/outbox"
	"github.com/spillway/spillway/test/testdb"
)

// campaign is a plan in progress. Messages flow all the time, and each volley of faults strikes when its share of them has been handled.
type campaign struct {
	stage
	plan  campaignPlan
	books *books

	postgres      *testdb.Server
	databaseProxy *proxy
	// db and box reach the database directly, and not through the proxy.
	db  *sql.DB
	box *outbox.Outbox
	// release is what the next replica runs. Like the stage's consumers, it belongs to the fault that has theReplicas.
	release serviceConfig

	// allowed is how many messages may be committed so far. It waits for the faults, so that each strikes under load.
	allowed atomic.Int64
	// dialled picks the node for the operator's next connection.
	dialled atomic.Int64

	mu sync.Mutex
	// broken has the targets of the faults that are not repaired yet.
	broken target
	tally
}

// wage runs a campaign. An error means that it did not reach its end; what the books found is in the outcome.
func wage(ctx context.Context, p campaignPlan, o options) (outcome, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	started := time.Now()
	c := &campaign{plan: p, release: p.service, books: &books{transfers: transfers{workload{o.seed}, p.mix}, stallLimit: p.stallLimit}}
	c.abort = abort
	c.hear = func(heard report) {
		if heard.Alarm {
			c.books.recordReport(time.Now())
		}
	}
	defer c.tearDown()

	err := c.setUp(ctx, o)
	if err == nil {
		err = c.perform(ctx, volleys(p.faults, chanceFor(p.name, o.seed)), o.stopAfter)
	}
	if err != nil && c.brokers != nil {
		log.Printf("%s: of the queues, %v", p.name, c.brokers.checkEmpty())
	}
	return outcome{p, c.books.audit(), c.tally, time.Since(started)}, err
}

func (c *campaign) setUp(ctx context.Context, o options) error {
	dir := filepath.Join(o.logs, c.plan.name)
	// An ordered consumer keeps its prefetch through an outage, which the consumer timeout has to allow for.
	if err := c.startBrokers(ctx, o, dir, c.plan.nodes, patience); err != nil {
		return err
	}
	if err := c.startDatabase(ctx, o, dir); err != nil {
		return err
	}
	for range c.plan.nodes {
		if err := c.addConsumer(ctx, c.release); err != nil {
			return err
		}
	}
	version, err := c.brokers.version()
	log.Printf("%s: %d messages and %d faults on %d node(s) of RabbitMQ %s", c.plan.name, c.plan.messages, len(c.plan.faults), c.plan.nodes, version)
	return err
}

func (c *campaign) startDatabase(ctx context.Context, o options, dir string) (err error) {
	if c.postgres, err = testdb.Start(testdb.Postgres); err != nil {
		return err
	}
	if c.database, err = c.postgres.NewDatabase(); err != nil {
		return err
	}
	if c.db, err = sql.Open(c.database.Driver, c.database.DSN); err != nil {
		return err
	}
	for _, statement := range []string{createPostings, createCounter} {
		if _, err := c.db.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	if c.box, err = outbox.New(ctx, c.db, outboxConfig); err != nil {
		return err
	}
	if c.databaseProxy, err = startProxy(ctx, o.toxiproxy, filepath.Join(dir, "toxiproxy.log"), c.postgres.Port); err != nil {
		return err
	}
	c.database.DSN = strings.Replace(c.database.DSN, loopback(c.postgres.Port), loopback(c.databaseProxy.port), 1)
	return nil
}

func (c *campaign) tearDown() {
	c.stage.tearDown()
	if c.databaseProxy != nil {
		c.databaseProxy.server.Kill()
	}
	if c.db != nil {
		_ = c.db.Close()
	}
	if c.postgres != nil {
		c.postgres.Remove()
	}
}

func (c *campaign) perform(ctx context.Context, all [][]shot, stopAfter time.Duration) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, job := range []func(context.Context){c.produce, c.followPostings, c.tendParkingQueues, c.watchStatus, c.watchStalls, c.watchBreaches} {
		background.Go(func() { job(ctx) })
	}
	if err := c.fire(ctx, all, stopAfter); err != nil {
		return err
	}
	if err := c.settle(ctx); err != nil {
		return err
	}
	if err := c.stopConsumers(ctx); err != nil {
		return err
	}
	return c.readPostings(ctx)
}

// fire returns when every volley has been repaired, and every message may be committed.
func (c *campaign) fire(ctx context.Context, all [][]shot, stopAfter time.Duration) error {
	// Some messages go before the first volley, and some after the last.
	shares := func(n int) int { return min(c.plan.messages, c.plan.messages*n/(len(all)+1)) }
	const sharesAhead = 3
	c.allowed.Store(int64(shares(sharesAhead)))
	started := time.Now()
	faults, ctx := errgroup.WithContext(ctx)
	faults.Go(func() error {
		for i, volley := range all {
			if stopAfter > 0 && time.Since(started) > stopAfter {
				return nil
			}
			if err := retry(ctx, "the next volley", func() error { return c.takeAim(volley, shares(i+1), time.Since(started)) }); err != nil {
				return err
			}
			for _, s := range volley {
				faults.Go(func() error { return c.shoot(ctx, s) })
			}
			c.allowed.Store(int64(shares(i + 1 + sharesAhead)))
		}
		return nil
	})
	return faults.Wait()
}

// takeAim claims a volley's targets, or returns why it is too early.
func (c *campaign) takeAim(volley []shot, due int, age time.Duration) error {
	if _, done := c.books.progress(); done < due {
		return fmt.Errorf("%d of %d messages are through", done, due)
	}
	// A new fault could end the stall by chance, or cause a report that hides its silence.
	if s := c.books.checkStalls(time.Now()); s.lasted > c.plan.stallLimit/2 {
		return errors.New(s.String())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch targets := targetsOf(volley); {
	case c.broken&targets != 0:
		return errors.New("an earlier fault is not repaired yet")
	case targets&aNode != 0 && age < infancy:
		return errors.New("the queues are too young")
	default:
		c.broken |= targets
		return nil
	}
}

func (c *campaign) shoot(ctx context.Context, s shot) error {
	defer c.count(func(*tally) { c.broken &^= s.targets })
	// The faults of a volley begin within a second of each other.
	if err := pause(ctx, time.Duration(3*s.after*float64(time.Second))); err != nil {
		return err
	}
	b := &blow{stage: &c.stage, campaign: c, node: c.brokers[s.victim%len(c.brokers)], links: c.proxies}
	if s.targets&theReplicas != 0 {
		b.consumer = c.consumers[s.victim/len(c.brokers)%len(c.consumers)]
	}
	committed, done := c.books.progress()
	c.count(func(t *tally) {
		if t.faults++; done < committed {
			t.underLoad++
		}
		log.Printf("%s: %3d. %s (%s, at message %d of %d)", c.plan.name, t.faults, s.name, s.lasts.Round(100*time.Millisecond), done, c.plan.messages)
	})
	if err := s.strike(ctx, b); err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	return nil
}

// count runs change with mu.
func (c *campaign) count(change func(*tally)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.tally)
}

// settle returns when no message is on its way any more, and no key is held.
func (c *campaign) settle(ctx context.Context) error {
	const fleetPrefix = "spillway.fleet"
	streams := []string{workQueue + topology.KeyLogSuffix, fleetPrefix + ".orders", fleetPrefix + ".log", fleetPrefix + ".roster"}
	var doneBefore int
	movedAt := time.Now()
	return retry(ctx, "the last messages", func() error {
		committed, done := c.books.progress()
		if done != doneBefore {
			doneBefore, movedAt = done, time.Now()
		}
		if allowed := int(c.allowed.Load()); done < allowed && (committed < allowed || time.Since(movedAt) < silence) {
			return fmt.Errorf("%d of %d are through", done, allowed)
		}
		if backlog, err := c.box.Backlog(ctx); err != nil || backlog.Messages > 0 {
			return errors.Join(err, fmt.Errorf("the outbox holds %d", backlog.Messages))
		}
		if err := pause(ctx, countsAge); err != nil {
			return err
		}
		return errors.Join(c.brokers.checkEmpty(streams...), c.checkNoKeyIsHeld(ctx))
	})
}

// watchStalls looks often enough that no stall ends unseen.
func (c *campaign) watchStalls(ctx context.Context) {
	var wasLong bool
	for pause(ctx, pollInterval) == nil {
		s := c.books.checkStalls(time.Now())
		isLong := s.lasted > c.plan.stallLimit
		if isLong && !wasLong {
			log.Printf("%s: %s", c.plan.name, s)
		}
		wasLong = isLong
	}
}

// watchBreaches tells of each breach soon, so that the logs of that moment can be found.
func (c *campaign) watchBreaches(ctx context.Context) {
	told := map[breach]int{}
	for c.plan.mustFind == nil && pause(ctx, reportInterval/3) == nil {
		for what, numbers := range c.books.audit().breaches {
			// Until the end, a message that counts as lost is on its way.
			if what != lost && len(numbers) > told[what] {
				told[what] = len(numbers)
				log.Printf("%s: BREACH: %d message(s) so far %s, such as %d", c.plan.name, len(numbers), what, numbers[len(numbers)-1])
			}
		}
	}
}
