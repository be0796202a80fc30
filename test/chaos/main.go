// Command chaos sends numbered messages through Spillway while it breaks brokers, databases, consumers
// and connections of its own, and then checks the promise for each. See docs/faults.md.
//
// A scenario (scenario.go, run.go, ledger.go) follows each call of one kind of consumer through one fault at a time.
// A campaign (campaign.go, books.go) follows a whole service, from its outbox to its database, through faults that overlap.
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
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// options are the flags.
type options struct {
	short     bool
	seed      uint64
	only      string
	messages  int
	stopAfter time.Duration
	toxiproxy string
	logs      string
}

func main() {
	var o options
	flag.BoolVar(&o.short, "short", false, "run the short scenarios, side by side")
	flag.Uint64Var(&o.seed, "seed", 1, "decides each message's kind and key, and the faults' order, moments and lengths")
	flag.StringVar(&o.only, "run", "", "run only the scenarios whose name contains this")
	flag.IntVar(&o.messages, "messages", fullSize, "the size of the full bank/cluster, with faults in proportion")
	flag.DurationVar(&o.stopAfter, "stop-after", 0, "end bank/cluster's messages and faults after this time, and judge those so far")
	flag.StringVar(&o.toxiproxy, "toxiproxy", "toxiproxy-server", "the toxiproxy server's program")
	flag.StringVar(&o.logs, "logs", "", "keep the logs in this folder; by default they are kept only after a failure")
	service := flag.String("service", "", "be a consumer process with this configuration; the harness sets it")
	flag.Parse()
	log.SetFlags(log.Ltime)

	var err error
	if *service != "" {
		err = serve(*service)
	} else {
		err = runAll(o)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func runAll(o options) (err error) {
	scenarios, plans := fullScenarios(), []campaignPlan{fullCampaign(o.messages), controlCampaign()}
	if o.short {
		scenarios, plans = shortScenarios(), []campaignPlan{shortCampaign(), controlCampaign()}
	}
	scenarios = slices.DeleteFunc(scenarios, func(s scenario) bool { return !strings.Contains(s.name, o.only) })
	plans = slices.DeleteFunc(plans, func(p campaignPlan) bool { return !strings.Contains(p.name, o.only) })
	switch {
	case len(scenarios)+len(plans) == 0:
		return errors.New("no scenario has such a name")
	case o.messages < 1:
		return errors.New("-messages must be at least 1")
	}
	keepLogs := o.logs != ""
	if o.logs, err = os.MkdirTemp(o.logs, "spillway-chaos-"); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	started := time.Now()
	failures := playAll(ctx, scenarios, plans, o)
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("interrupted; the logs are in %s", o.logs)
	case failures != nil:
		return fmt.Errorf("FAILED with seed %d; the logs are in %s\n%w", o.seed, o.logs, failures)
	}
	log.Printf("passed with seed %d in %s", o.seed, time.Since(started).Round(time.Second))
	if keepLogs {
		return nil
	}
	return os.RemoveAll(o.logs)
}

// playAll prints the results, and returns the failures.
func playAll(ctx context.Context, scenarios []scenario, plans []campaignPlan, o options) error {
	var group errgroup.Group
	if !o.short {
		group.SetLimit(1)
	}
	failures := make([]error, len(plans)+len(scenarios))
	begin := func(i int, name string, play func() error) {
		group.Go(func() error {
			if ctx.Err() != nil {
				return nil
			}
			if err := play(); err != nil {
				log.Printf("%s: FAILED: %v", name, err)
				failures[i] = fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	outcomes, results := make([]outcome, len(plans)), make([]result, len(scenarios))
	for i, p := range plans {
		begin(i, p.name, func() (err error) {
			outcomes[i], err = wage(ctx, p, o)
			return errors.Join(err, outcomes[i].judge())
		})
	}
	for i, s := range scenarios {
		begin(len(plans)+i, s.name, func() (err error) {
			results[i], err = play(ctx, s, o)
			return errors.Join(err, results[i].judge())
		})
	}
	_ = group.Wait()
	if len(results) > 0 {
		printResults(os.Stdout, results)
	}
	for _, each := range outcomes {
		each.print(os.Stdout)
	}
	return errors.Join(failures...)
}
