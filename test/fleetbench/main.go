// Command fleetbench measures a fleet of many replicas in one process, on a RabbitMQ node of its own.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"runtime"
	"slices"
	"time"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/testbroker"
)

var (
	replicas = flag.Int("replicas", 100, "replicas in the large fleet")
	queues   = flag.Int("queues", 10, "queues of each")
	entries  = flag.Int("entries", 100_000, "entries in the long log, and as many orders")
	rounds   = flag.Int("rounds", 7, "runs of each timing")
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

// bench is the broker, and an operator of its fleet.
type bench struct {
	context.Context
	node     *testbroker.Node
	operator *fleet.Client
}

func run() error {
	if min(*replicas, *queues, *entries, *rounds) < 1 {
		return errors.New("every flag must be at least 1")
	}
	nodes, err := testbroker.StartCluster(1)
	if err != nil {
		return err
	}
	defer nodes[0].Remove()
	b := &bench{Context: context.Background(), node: nodes[0]}
	if b.operator, err = fleet.New(fleet.Config{URL: b.node.URL()}); err != nil {
		return err
	}
	defer b.operator.Close()

	fmt.Printf("%d cores. Each time is the median of %d rounds, and the longest.\n", runtime.NumCPU(), *rounds)
	for _, part := range []func() error{b.sharedLimit, b.longLog, b.largeFleet} {
		if err := part(); err != nil {
			return err
		}
	}
	return nil
}

// timed prints how long work takes. After each round it calls undo, if that is not nil.
func timed(name string, work, undo func() error) error {
	var took []time.Duration
	for range *rounds {
		began := time.Now()
		err := work()
		if took = append(took, time.Since(began).Round(time.Millisecond)); err == nil && undo != nil {
			err = undo()
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	slices.Sort(took)
	fmt.Printf("  %-50s %8s %8s\n", name, took[len(took)/2], took[len(took)-1])
	return nil
}
