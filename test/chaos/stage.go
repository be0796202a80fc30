package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// pace is the time that the consumers together spend on a message. It makes a burst last until its fault has struck.
const pace = 500 * time.Microsecond

// stage is the processes of one scenario.
type stage struct {
	brokers cluster
	targets []target
	log     *os.File
}

// setUp starts the brokers, and a proxy and a consumer for each. The caller must call tearDown, even after an error.
func (s *stage) setUp(ctx context.Context, abort context.CancelCauseFunc, plot scenario, l *ledger, toxiproxy, logs string) (err error) {
	logPrefix := filepath.Join(logs, strings.ReplaceAll(plot.name, "/", "-"))
	if s.log, err = os.Create(logPrefix + ".consumers.log"); err != nil {
		return err
	}
	if s.brokers, err = startCluster(plot.nodes); err != nil {
		return err
	}
	for _, node := range s.brokers {
		p, err := startProxy(ctx, toxiproxy, logPrefix+".toxiproxy.log", node.Port)
		if err != nil {
			return err
		}
		config := plot.service
		config.URL = p.url()
		config.Work = pace * time.Duration(plot.nodes*config.Settings.Concurrency)
		c := &consumer{config: config, ledger: l, log: s.log, abort: abort}
		s.targets = append(s.targets, target{node, p, c})
		if err := c.start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// measure returns the vitals of all consumers together.
func (s *stage) measure(ctx context.Context) (sum vitals, err error) {
	if sum.Channels, err = s.brokers.channels(); err != nil {
		return sum, err
	}
	for _, t := range s.targets {
		one, err := t.consumer.measure(ctx)
		if err != nil {
			return sum, err
		}
		sum = sum.plus(one)
	}
	return sum, nil
}

func (s *stage) stopConsumers(ctx context.Context) error {
	for i, t := range s.targets {
		if err := t.consumer.stop(ctx); err != nil {
			return fmt.Errorf("node %d: %w", i, err)
		}
	}
	return nil
}

func (s *stage) tearDown() {
	for _, t := range s.targets {
		// A consumer that is still running has hung or leaked, and this puts its stacks in the log.
		t.consumer.end(syscall.SIGQUIT)
		t.proxy.server.Kill()
	}
	s.brokers.remove()
	_ = s.log.Close()
}
