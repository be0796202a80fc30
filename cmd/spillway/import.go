package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/fleet"
)

func (a *app) importCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "import FILE",
		Short: "Add the messages of an export to the error queue",
		Long: `Add the messages of an export to the error queue, from where replay can send
them on. If a line of the file is wrong, nothing is published.
A FILE of - is standard input.`,
		Example:           "  spillway import corrected.jsonl\n  jq 'select(.headers.tenant == \"acme\")' parked.jsonl | spillway import - --yes",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
	}
	var options errorqueue.ImportOptions
	flags := command.Flags()
	flags.SortFlags = false
	flags.Var(textFlag(&options.Exchange), "exchange", "publish through `EXCHANGE`")
	flags.Var(textFlag(&options.RoutingKey), "routing-key", "the `KEY` for --exchange (default the queue's name)")
	consent := addConsent(command)

	command.RunE = func(command *cobra.Command, args []string) error {
		if options.RoutingKey != "" && options.Exchange == "" {
			return errors.New("--routing-key needs --exchange")
		}
		ask, err := a.mustAsk(*consent)
		if err != nil {
			return err
		}
		options.DryRun = consent.dryRun
		return a.withQueue(command.Context(), func(queue *errorqueue.Queue) error {
			return a.withInput(args[0], func(file io.ReadSeeker) error {
				if ask {
					if err := a.confirmImport(command.Context(), queue, file); err != nil {
						return err
					}
				}
				return a.importFile(command.Context(), queue, args[0], file, options)
			})
		})
	}
	return command
}

func (a *app) confirmImport(ctx context.Context, queue *errorqueue.Queue, file io.ReadSeeker) error {
	count, err := queue.Import(ctx, file, errorqueue.ImportOptions{DryRun: true})
	if err != nil || count == 0 {
		return err
	}
	return a.confirmOnQueue(ctx, fmt.Sprintf("Import %s?", messages(count)))
}

func (a *app) importFile(ctx context.Context, queue *errorqueue.Queue, name string, file io.ReadSeeker, options errorqueue.ImportOptions) error {
	a.activity = "Importing"
	count, err := queue.Import(ctx, file, options)
	switch {
	case err != nil && count == 0:
	case options.DryRun:
		a.report("Would import %s.", messages(count))
	default:
		a.report("Imported %s.", messages(count))
		a.record(ctx, fleet.Entry{Action: "import", Selection: "file " + name}, count, err)
	}
	return err
}
