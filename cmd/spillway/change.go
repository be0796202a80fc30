package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/readable"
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
	// entry is what the log is to say, but for the queue and the outcome.
	entry fleet.Entry
}

func (a *app) remove(ctx context.Context, r removal, selection errorqueue.Selection) error {
	if _, err := a.mustAsk(r.consent); err != nil {
		return err
	}
	return a.withQueue(ctx, func(queue *errorqueue.Queue) error { return a.removeFrom(ctx, queue, r, selection) })
}

func (a *app) removeFrom(ctx context.Context, queue *errorqueue.Queue, r removal, selection errorqueue.Selection) error {
	if r.yes && !r.dryRun {
		kept, err := a.carryOut(ctx, queue, r, selection)
		return cmp.Or(err, kept)
	}
	plan, err := r.apply(queue, selection, true)
	if errors.Is(err, errorqueue.ErrDeliveryLimit) {
		return advise(err, "With --all --yes, a command acts in its first look.")
	} else if err != nil {
		return err
	}
	a.noteTwins(selection.IDs, plan.IDs)
	if len(plan.IDs) > 0 {
		a.report("%s\n", groupTable(plan.Groups, a.width))
	}
	if r.dryRun || len(plan.IDs) == 0 {
		a.report("%s %s%s.", r.would, messages(len(plan.IDs)), r.how)
		a.reportReleased("Would release", plan.Released)
		return a.reportRemarks(ctx, queue, plan)
	}

	a.reportReleased("This releases", plan.Released)
	kept := a.reportRemarks(ctx, queue, plan)
	if err := a.confirmOnQueue(ctx, fmt.Sprintf("%s %s%s%s?", r.do, messages(len(plan.IDs)), r.how, andRelease(plan.Released))); err != nil {
		return err
	}
	// What was parked while the question stood has not been agreed to.
	keptNow, err := a.carryOut(ctx, queue, r, errorqueue.Selection{Exactly: plan.IDs})
	return cmp.Or(err, keptNow, kept)
}

// carryOut returns errKept, if any message was kept, apart from its error.
func (a *app) carryOut(ctx context.Context, queue *errorqueue.Queue, r removal, selection errorqueue.Selection) (kept, _ error) {
	a.activity = r.doing
	report, err := r.apply(queue, selection, false)
	if err != nil && len(report.IDs)+len(report.Kept) == 0 {
		return nil, err
	}
	a.report("%s %s%s.", r.done, messages(len(report.IDs)), r.how)
	a.record(ctx, r.entry, len(report.IDs), err)
	a.reportReleased("Released", report.Released)
	a.noteTwins(selection.IDs, report.IDs)
	if report.MayReturn {
		a.note("Warning: the broker was lost, and may not have stored the removals. Any of these, or all, may be back in %s.", oneLine(a.config.Queue))
	}
	return a.reportRemarks(ctx, queue, report), err
}

// report prints an account of a change. The exit code is about the change, whether or not that is read.
func (a *app) report(format string, args ...any) { _ = a.printf(format, args...) }

// reportRemarks is remark, and points to the other parking queue if nothing was found in this one.
func (a *app) reportRemarks(ctx context.Context, queue *errorqueue.Queue, report errorqueue.Report) error {
	if len(report.IDs)+len(report.Kept) == 0 {
		a.pointToOtherQueue(ctx, queue)
	}
	return a.remark(report)
}

// remark says what a count alone would hide. It returns errKept if any message was kept.
func (a *app) remark(report errorqueue.Report) error {
	for _, name := range report.NoConsumer {
		a.note("Warning: %s has no consumer, so messages wait there. If its handler was renamed, replay with --to.", oneLine(name))
	}
	for _, kept := range report.Kept {
		a.note("Keeping %s (%s): %s.", messages(len(kept.IDs)), readable.Some(kept.IDs), oneLine(a.hideLogins(kept.Reason.Error())))
		for reason, advice := range adviceForKept {
			if errors.Is(kept.Reason, reason) {
				a.note("%s", advice)
			}
		}
	}
	if len(report.Kept) > 0 {
		return errKept
	}
	return nil
}

// noteTwins says which of the IDs that the operator gave name several messages.
func (a *app) noteTwins(named, found []string) {
	counts := map[string]int{}
	for _, id := range found {
		counts[id]++
	}
	for _, id := range named {
		if counts[id] > 1 {
			a.note("%s are exact duplicates, and share the ID %s. With --limit 1, a command takes only one.", messages(counts[id]), id)
		}
	}
}

var adviceForKept = map[error]string{
	errorqueue.ErrNoOrigin:   "Name a queue with --to.",
	errorqueue.ErrUnreadable: "Add --move-unreadable to send those headers as text, or export and drop the messages.",
	errorqueue.ErrTooLarge:   "Raise that limit, or shorten the body with --edit.",
}
