package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/view"
)

func (a *app) replayCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "replay [ID...]",
		Short: "Send messages back to the queue that they failed in",
		Long: `Send messages back to the queue that they failed in, with a fresh retry budget.

A message is removed only once the broker has confirmed its copy. One that
cannot go stays where it is, and the exit code is 3. Ctrl-C loses nothing.`,
		Example: `  spillway replay 3f9a1c07be42
  spillway replay --match "connection refused" --rate 50
  spillway replay 3f9a1c07be42 --edit
  spillway replay --all --all-queues --wait 5m --yes
  spillway replay --queue poison --all --to orders`,
	}
	selection := addSelection(command)
	var options errorqueue.ReplayOptions
	flags := command.Flags()
	edit := flags.Bool("edit", false, "correct the body of one message in $EDITOR first")
	flags.Var(textFlag(&options.To), "to", "send to `QUEUE` in place of the origin")
	flags.Var(positiveFlag(&options.Rate), "rate", "send at most `N` messages a second")
	flags.DurationVar(&options.MaxHold, "max-hold", 0, "how long a slow replay may hold messages (default at most 10m)")
	flags.Var(textFlag(&options.By), "by", "record `NAME` in each message's history (default your login name)")
	flags.BoolVar(&options.MoveUnreadable, "move-unreadable", false, "send headers that the Go client cannot read as text")
	flags.Var(textFlag(&options.Exchange), "exchange", "publish through `EXCHANGE`, with the queue's name as key")
	allQueues := flags.Bool("all-queues", false, "take from every parking queue: error.queue and dlx_queue, or each --queue")
	settingsFile := addSettings(command)
	consent := addConsent(command)

	command.PreRunE = requireSelection(selection)
	command.RunE = func(command *cobra.Command, _ []string) error {
		switch {
		case options.MaxHold < 0:
			return errors.New("--max-hold must not be negative")
		case *settingsFile != "" && !*allQueues:
			return errors.New("--settings needs --all-queues")
		}
		options.By = cmp.Or(options.By, loginName())
		replay := removal{
			consent: *consent, do: "Replay", would: "Would replay", doing: "Replaying", done: "Replayed",
			entry: fleet.Entry{Action: "replay", By: options.By, Selection: view.Selection(*selection)},
			apply: func(queue *errorqueue.Queue, selection errorqueue.Selection, dryRun bool) (errorqueue.Report, error) {
				options.DryRun = dryRun
				return queue.Replay(command.Context(), selection, options)
			},
		}
		if options.To != "" {
			replay.how = " to " + oneLine(a.hideLogins(options.To))
			replay.entry.Detail = "to " + options.To
		}
		if _, err := a.mustAsk(*consent); err != nil {
			return err
		}
		ctx := command.Context()
		switch {
		case *allQueues:
			return a.withParkingQueues(ctx, *settingsFile, func(queues []parkingQueue) error {
				if *edit {
					return a.editAndReplay(ctx, queues, replay, *selection, options)
				}
				return a.removeFromAll(ctx, queues, replay, *selection)
			})
		case *edit:
			return a.withQueue(ctx, func(queue *errorqueue.Queue) error {
				return a.editAndReplay(ctx, []parkingQueue{{queue, a.config.Queue}}, replay, *selection, options)
			})
		}
		return a.remove(ctx, replay, *selection)
	}
	return command
}
