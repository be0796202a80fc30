package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/spillway/spillway/test/testdb"
)

// work is the time that a successful call takes where calls run side by side, so that faults find some in the middle.
const work = time.Millisecond

// stage is the processes of one scenario.
type stage struct {
	brokers cluster
	// Each node has a proxy. Each consumer knows them all.
	proxies   []*proxy
	consumers []*consumer
	database  testdb.Database
	log       *os.File
}

// setUp starts the processes, with their files in dir. The caller must call tearDown, even after an error.
func (s *stage) setUp(ctx context.Context, abort context.CancelCauseFunc, plot scenario, l *ledger, toxiproxy, dir string) (err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if s.log, err = os.Create(filepath.Join(dir, "consumers.log")); err != nil {
		return err
	}
	if s.database, err = newDatabase(dir); err != nil {
		return err
	}
	if s.brokers, err = startCluster(plot.nodes); err != nil {
		return err
	}
	if err := s.brokers.do(declareOutputs); err != nil {
		return err
	}
	var addresses []string
	for _, node := range s.brokers {
		p, err := startProxy(ctx, toxiproxy, filepath.Join(dir, "toxiproxy.log"), node.Port)
		if err != nil {
			return err
		}
		s.proxies, addresses = append(s.proxies, p), append(addresses, loopback(p.port))
	}

	for i, p := range s.proxies {
		config := plot.service
		config.URL, config.Database = p.url(), s.database
		if plot.nodes > 1 {
			config.Settings.Addresses = slices.Concat(addresses[i:], addresses[:i])
		}
		if config.Settings.Concurrency > 1 && !config.Inbox {
			config.Work = work
		}
		c := &consumer{config: config, ledger: l, log: s.log, abort: abort}
		s.consumers = append(s.consumers, c)
		if err := c.start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// latestCaller returns the consumer that last had a message, and so is no standby.
func (s *stage) latestCaller() *consumer {
	return slices.MaxFunc(s.consumers, func(a, b *consumer) int { return cmp.Compare(a.calledAt.Load(), b.calledAt.Load()) })
}

// setDependencyDown also holds for the processes that are started afterwards.
func (s *stage) setDependencyDown(down bool) (err error) {
	what := dependencyUp
	if down {
		what = dependencyDown
	}
	for _, c := range s.consumers {
		c.config.DependencyDown = down
		err = errors.Join(err, c.ask(what))
	}
	return err
}

// measure returns the vitals of all consumers together.
func (s *stage) measure(ctx context.Context) (sum vitals, err error) {
	if sum.Channels, err = s.brokers.channels(); err != nil {
		return sum, err
	}
	for _, c := range s.consumers {
		one, err := c.measure(ctx)
		if err != nil {
			return sum, err
		}
		sum = sum.plus(one)
	}
	return sum, nil
}

func (s *stage) stopConsumers(ctx context.Context) error {
	for i, c := range s.consumers {
		if err := c.stop(ctx); err != nil {
			return fmt.Errorf("consumer %d: %w", i, err)
		}
	}
	return nil
}

func (s *stage) tearDown() {
	for _, c := range s.consumers {
		// A consumer that is still running has hung or leaked, and this puts its stacks in the log.
		c.end(syscall.SIGQUIT)
	}
	for _, p := range s.proxies {
		p.server.Kill()
	}
	s.brokers.remove()
	_ = s.log.Close()
}
