package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/readable"
	"github.com/spillway/spillway/internal/topology"
)

func (a *app) queueFlag() checkedFlag {
	last := textFlag(&a.config.Queue)
	return checkedFlag{initial: last.initial, set: func(name string) error {
		a.named = append(a.named, name)
		return last.Set(name)
	}}
}

// siblingOf returns the preset's other parking queue, under the same prefix, or "" if name is neither of the two.
func siblingOf(name string) string {
	for this, other := range map[string]string{errorQueue: deadLetterQueue, deadLetterQueue: errorQueue} {
		if prefix, found := strings.CutSuffix(name, this); found {
			return prefix + other
		}
	}
	return ""
}

func addSettings(command *cobra.Command) (file *string) {
	file = new(string)
	command.Flags().Var(textFlag(file), "settings", "the service's settings `FILE`, if it renames the parking queues")
	cobra.CheckErr(command.MarkFlagFilename("settings"))
	return file
}

// parkingQueueNames returns each --queue, and those of the settings. The default is the preset's two.
func (a *app) parkingQueueNames(settingsFile string) ([]string, error) {
	names := slices.Clone(a.named)
	if settingsFile != "" {
		settings, err := readSettings(settingsFile)
		if err != nil {
			return nil, err
		}
		a.fleet.Prefix = cmp.Or(a.fleet.Prefix, settings.Fleet.Prefix)
		names = append(names, settings.Topology.Error.Queue, settings.Topology.DeadLetter.Queue)
	} else if len(names) == 0 {
		names = []string{errorQueue, deadLetterQueue}
	}
	var distinct []string
	for _, name := range names {
		switch {
		case strings.Contains(name, topology.QueuePlaceholder):
			return nil, fmt.Errorf("%q stands for many queues, which AMQP cannot list: name each with --queue, in place of --settings", name)
		case name != "" && !slices.Contains(distinct, name):
			distinct = append(distinct, name)
		}
	}
	return distinct, nil
}

// parkingQueue is one of several open queues.
type parkingQueue struct {
	*errorqueue.Queue
	name string
}

// withParkingQueues runs work on all that are open. A queue that no --queue names may be missing, as a service may need only one.
func (a *app) withParkingQueues(ctx context.Context, settingsFile string, work func([]parkingQueue) error) error {
	names, err := a.parkingQueueNames(settingsFile)
	if err != nil {
		return err
	}
	var queues []parkingQueue
	for i, name := range names {
		a.config.Queue = name
		queue, err := a.open(ctx)
		isLastHope := len(queues) == 0 && i == len(names)-1
		if errors.Is(err, errorqueue.ErrNoQueue) && !slices.Contains(a.named, name) && !isLastHope {
			a.note("There is no queue %s.", oneLine(name))
			continue
		} else if err != nil {
			return err
		}
		defer queue.Close()
		queues = append(queues, parkingQueue{queue, name})
	}
	return work(queues)
}

// removeFromAll counts in every queue before it acts in any. A replayed message that fails again
// may be parked in the next queue, and must not be taken a second time.
func (a *app) removeFromAll(ctx context.Context, queues []parkingQueue, r removal, selection errorqueue.Selection) error {
	plans, kept := make([]errorqueue.Report, len(queues)), error(nil)
	var total int
	missing, limit := slices.Clone(selection.IDs), selection.Limit
	for i, queue := range queues {
		var err error
		if plans[i], err = r.apply(queue.Queue, selection, true); err != nil && !errors.Is(err, errorqueue.ErrNoMessage) {
			return err
		}
		missing = slices.DeleteFunc(missing, func(id string) bool { return !slices.Contains(plans[i].Missing, id) })
		a.report("%s: %s selected.", oneLine(queue.name), messages(len(plans[i].IDs)))
		if len(plans[i].IDs) > 0 {
			a.report("%s\n", groupTable(plans[i].Groups, a.width))
		}
		kept = cmp.Or(a.remark(plans[i]), kept)
		if total += len(plans[i].IDs); limit > 0 {
			if selection.Limit = limit - total; selection.Limit == 0 {
				break
			}
		}
	}

	var notFound error
	if len(missing) > 0 {
		notFound = fmt.Errorf("%w in any of the queues: %s", errorqueue.ErrNoMessage, readable.Some(missing))
	}
	switch {
	case r.dryRun || total == 0:
		a.report("%s %s%s.", r.would, messages(total), r.how)
		return cmp.Or(notFound, kept)
	case r.yes:
	case notFound != nil:
		return notFound
	default:
		a.note("These queues are on %s.", a.address())
		if err := a.confirm(ctx, fmt.Sprintf("%s %s%s?", r.do, messages(total), r.how)); err != nil {
			return err
		}
	}
	for i, queue := range queues {
		if len(plans[i].IDs) == 0 {
			continue
		}
		one := r
		a.config.Queue, one.how = queue.name, " from "+oneLine(queue.name)+r.how
		keptHere, err := a.carryOut(ctx, queue.Queue, one, errorqueue.Selection{Exactly: plans[i].IDs})
		switch kept = cmp.Or(keptHere, kept); {
		case errors.Is(err, errorqueue.ErrNoMessage) && len(selection.IDs) == 0:
			// Several replicas may run the same command after a deploy.
			a.note("Somebody else has taken %s from %s meanwhile.", messages(len(errorqueue.MissingIDs(err))), oneLine(queue.name))
		case errors.Is(err, errorqueue.ErrNoMessage):
			notFound = err
		case err != nil:
			return err
		}
	}
	return cmp.Or(notFound, kept)
}
