package main

import (
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
	"time"
)

// result is what became of a scenario.
type result struct {
	scenario scenario
	balance  balance
	// faults counts those injected, and underLoad those of them that took effect before their burst was through.
	faults, underLoad int
	replayed          int
	before, after     vitals
	took              time.Duration
}

// judge returns nil if the promise was kept or, where the service breaks it on purpose, if the ledger noticed.
func (r result) judge() error {
	if !r.scenario.service.AckBeforeConfirm {
		return errors.Join(r.balance.check(), r.leaks(), r.idleFaults())
	}
	if len(r.balance.breaches[lost]) == 0 {
		return errors.New("the service acked before the confirm, and yet the ledger found no loss")
	}
	return nil
}

// idleFaults keeps a fault that no longer does anything from passing for one that was withstood.
func (r result) idleFaults() error {
	for _, f := range r.scenario.faults {
		if f.traces != nil && f.traces(r) == 0 {
			return fmt.Errorf("the fault %q has left no trace", f.name)
		}
	}
	return nil
}

func (r result) leaks() error {
	expected := r.before
	// The first suspect starts a goroutine that watches the side queue's channel, and the warm-up has no suspect.
	if r.scenario.service.Settings.CrashLimit > 0 {
		expected.Goroutines += expected.Processes
	}
	return r.after.leaksSince(expected)
}

func printResults(out io.Writer, results []result) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nscenario\tfaults\tunder load\tconfirmed\thandled\tparked\tbreaches\tduplicates\treplayed\t"+
		"timed out\trefused\tmost calls\tgoroutines\tchannels\theap KiB\ttime")
	for _, r := range results {
		b, breaches := r.balance, 0
		for _, numbers := range b.breaches {
			breaches += len(numbers)
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d → %d\t%d → %d\t%d → %d\t%s\n",
			r.scenario.name, r.faults, r.underLoad, b.confirmed, b.handled, b.parked, breaches, b.duplicates, r.replayed,
			b.timedOut, b.refused, b.mostCalls, r.before.Goroutines, r.after.Goroutines, r.before.Channels, r.after.Channels,
			r.before.HeapBytes>>10, r.after.HeapBytes>>10, r.took.Round(time.Second))
	}
	_ = table.Flush()
	for _, r := range results {
		if err := r.balance.check(); err != nil && r.scenario.service.AckBeforeConfirm {
			fmt.Fprintf(out, "\n%s must fail the ledger, and did: %v\n", r.scenario.name, err)
		}
	}
}
