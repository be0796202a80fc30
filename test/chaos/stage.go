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
	// started counts the consumers that were ever added. hear takes their reports, and abort is called if one ends by itself.
	started int
	hear    func(report)
	abort   context.CancelCauseFunc
}

// startBrokers starts a cluster and its proxies, with the logs in dir. The caller must call tearDown, even after an error.
func (s *stage) startBrokers(ctx context.Context, o options, dir string, nodes int, ackTimeout time.Duration) (err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if s.log, err = os.Create(filepath.Join(dir, "consumers.log")); err != nil {
		return err
	}
	if s.brokers, err = startCluster(nodes, ackTimeout); err != nil {
		return err
	}
	for _, node := range s.brokers {
		p, err := startProxy(ctx, o.toxiproxy, filepath.Join(dir, "toxiproxy.log"), node.Port)
		if err != nil {
			return err
		}
		s.proxies = append(s.proxies, p)
	}
	return nil
}

// addConsumer starts one more process. Each prefers the next node.
func (s *stage) addConsumer(ctx context.Context, config serviceConfig) error {
	first := s.started % len(s.proxies)
	s.started++
	config.URL, config.Database = s.proxies[first].url(), s.database
	if len(s.proxies) > 1 {
		for _, p := range slices.Concat(s.proxies[first:], s.proxies[:first]) {
			config.Settings.Addresses = append(config.Settings.Addresses, loopback(p.port))
		}
	}
	c := &consumer{config: config, hear: s.hear, log: s.log, abort: s.abort}
	s.consumers = append(s.consumers, c)
	return c.start(ctx)
}

// removeConsumer shuts the oldest process down.
func (s *stage) removeConsumer(ctx context.Context) error {
	if err := s.consumers[0].stop(ctx); err != nil {
		return err
	}
	s.consumers = s.consumers[1:]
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
