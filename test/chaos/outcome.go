package main

import (
	"errors"
	"fmt"
	"io"
	"time"
)

// tally counts what the harness has done in a campaign. underLoad is the faults that struck while messages were on their way.
type tally struct{ faults, underLoad, replayed, dropped int }

// outcome is what became of a campaign.
type outcome struct {
	plan campaignPlan
	statement
	tally
	took time.Duration
}

// judge returns nil if the promise was kept or, in a control, if each check noticed that it was not.
func (o outcome) judge() (err error) {
	if o.plan.mustFind == nil {
		return o.breaches.err()
	}
	for _, what := range o.plan.mustFind {
		if len(o.breaches[what]) == 0 {
			err = errors.Join(err, fmt.Errorf("the service is careless, and yet the books found no message %s", what))
		}
	}
	return err
}

func (o outcome) print(out io.Writer) {
	fmt.Fprintf(out, "\n%s, in %s: %d faults, %d under load. %d messages committed, %d posted, %d parked; %d replays, %d drops. "+
		"%d stall(s) of %s; the longest %s.\n",
		o.plan.name, o.took.Round(time.Second), o.faults, o.underLoad, o.committed, o.posted, o.parked, o.replayed, o.dropped,
		o.longStalls, o.plan.stallLimit, o.longestStall.Round(time.Second))
	if o.plan.mustFind != nil {
		fmt.Fprintf(out, "It must fail each check, and the books found:\n%v\n", o.breaches.err())
	}
}
