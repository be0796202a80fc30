package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
)

// consent is the flags of a command that changes a queue.
type consent struct{ dryRun, yes bool }

func addConsent(command *cobra.Command) *consent {
	c := new(consent)
	command.Flags().BoolVar(&c.dryRun, "dry-run", false, "say what would be done, and change nothing")
	command.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask")
	return c
}

// mustAsk fails where an answer is needed and nobody could give one.
func (a *app) mustAsk(c consent) (bool, error) {
	ask := !c.yes && !c.dryRun
	if ask && !a.canAsk {
		return false, errors.New("there is no terminal to ask on: add --yes, or --dry-run")
	}
	return ask, nil
}

// confirmOnQueue says first where the change will be made, as that may have come from the environment.
func (a *app) confirmOnQueue(ctx context.Context, question string) error {
	a.note("This is %s on %s.", oneLine(a.config.Queue), a.address())
	return a.confirm(ctx, question)
}

// removal is a replay or a drop.
type removal struct {
	consent
	// Its verb in four forms, such as Drop, Would drop, Dropping and Dropped, and what follows the count.
	do, would, doing, done, how string
	apply                       func(queue *errorqueue.Queue, selection errorqueue.Selection, dryRun bool) (errorqueue.Report, error)
}

func (a *app) remove(ctx context.Context, r removal, selection errorqueue.Selection) error {
	ask, err := a.mustAsk(r.consent)
	if err != nil {
		return err
	}
	return a.withQueue(ctx, func(queue *errorqueue.Queue) error {
		if r.yes && !r.dryRun {
			return a.carryOut(queue, r, selection)
		}
		plan, err := r.apply(queue, selection, true)
		if err != nil {
			return err
		}
		if len(plan.IDs) > 0 {
			a.report("%s\n", groupTable(plan.Groups, a.width))
		}
		if !ask || len(plan.IDs) == 0 {
			a.report("%s %s%s.", r.would, messages(len(plan.IDs)), r.how)
			return a.reportKept(plan.Kept)
		}

		kept := a.reportKept(plan.Kept)
		if err := a.confirmOnQueue(ctx, fmt.Sprintf("%s %s%s?", r.do, messages(len(plan.IDs)), r.how)); err != nil {
			return err
		}
		// What was parked while the question stood has not been agreed to.
		selection.IDs, selection.Limit = plan.IDs, len(plan.IDs)
		return cmp.Or(a.carryOut(queue, r, selection), kept)
	})
}

func (a *app) carryOut(queue *errorqueue.Queue, r removal, selection errorqueue.Selection) error {
	a.activity = r.doing
	report, err := r.apply(queue, selection, false)
	if err == nil || len(report.IDs) > 0 {
		a.report("%s %s%s.", r.done, messages(len(report.IDs)), r.how)
	}
	return cmp.Or(err, a.reportKept(report.Kept))
}

// report prints an account of a change. The exit code is about the change, whether or not that is read.
func (a *app) report(format string, args ...any) { _ = a.printf(format, args...) }

func (a *app) reportKept(kept []errorqueue.Kept) error {
	for _, group := range kept {
		a.note("Keeping %s, such as %s: %s.", messages(len(group.IDs)), group.IDs[0], oneLine(group.Reason.Error()))
		if errors.Is(group.Reason, errorqueue.ErrNoOrigin) {
			a.note("Name a queue with --to.")
		}
	}
	if len(kept) > 0 {
		return errKept
	}
	return nil
}
