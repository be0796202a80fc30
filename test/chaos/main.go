// Command chaos sends numbered messages through Spillway while it breaks brokers, consumers
// and connections of its own, and then checks the promise for each. See docs/faults.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"
)

func main() {
	short := flag.Bool("short", false, "run the short scenarios")
	seed := flag.Uint64("seed", 1, "decides each message's kind, and the faults' order, moments and lengths")
	only := flag.String("run", "", "run only the scenarios whose name contains this")
	toxiproxy := flag.String("toxiproxy", "toxiproxy-server", "the toxiproxy server's program")
	logs := flag.String("logs", "", "keep the logs in this folder; by default they are kept only after a failure")
	service := flag.String("service", "", "be a consumer process with this configuration; the harness sets it")
	flag.Parse()
	log.SetFlags(log.Ltime)

	if *service != "" {
		if err := serve(*service); err != nil {
			log.Fatal(err)
		}
		return
	}
	scenarios := fullScenarios()
	if *short {
		scenarios = shortScenarios()
	}
	scenarios = slices.DeleteFunc(scenarios, func(s scenario) bool { return !strings.Contains(s.name, *only) })
	if err := runAll(scenarios, *seed, *toxiproxy, *logs); err != nil {
		log.Fatal(err)
	}
}

func runAll(scenarios []scenario, seed uint64, toxiproxy, keepIn string) error {
	if len(scenarios) == 0 {
		return errors.New("no scenario has such a name")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	logs, err := os.MkdirTemp(keepIn, "spillway-chaos-")
	if err != nil {
		return err
	}

	started := time.Now()
	var results []result
	var failures []error
	for _, s := range scenarios {
		outcome, err := play(ctx, s, seed, toxiproxy, logs)
		if ctx.Err() != nil {
			return fmt.Errorf("interrupted; the logs are in %s", logs)
		}
		if err = errors.Join(err, outcome.judge()); err != nil {
			log.Printf("%s: FAILED: %v", s.name, err)
			failures = append(failures, fmt.Errorf("%s: %w", s.name, err))
		}
		results = append(results, outcome)
	}
	printResults(os.Stdout, results)
	if len(failures) > 0 {
		return fmt.Errorf("FAILED with seed %d; the logs are in %s\n%w", seed, logs, errors.Join(failures...))
	}
	log.Printf("passed with seed %d in %s", seed, time.Since(started).Round(time.Second))
	if keepIn != "" {
		return nil
	}
	return os.RemoveAll(logs)
}
