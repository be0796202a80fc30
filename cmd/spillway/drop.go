package main

import (
	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/view"
)

func (a *app) dropCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "drop [ID...]",
		Short:   "Delete messages for good",
		Long:    "Delete messages for good. To keep a copy, export them first.\nA message that holds a key releases it.",
		Example: "  spillway drop 3f9a1c07be42\n  spillway drop --older-than 30d --dry-run",
	}
	selection := addSelection(command)
	consent := addConsent(command)
	var exchange string
	addKeysExchange(command, &exchange)
	command.PreRunE = requireSelection(selection)
	command.RunE = func(command *cobra.Command, _ []string) error {
		return a.remove(command.Context(), removal{
			consent: *consent, do: "Drop", would: "Would drop", doing: "Dropping", done: "Dropped", how: " for good",
			entry: fleet.Entry{Action: "drop", Selection: view.Selection(*selection)},
			apply: func(queue *errorqueue.Queue, selection errorqueue.Selection, dryRun bool) (errorqueue.Report, error) {
				return queue.Drop(command.Context(), selection, errorqueue.DropOptions{DryRun: dryRun, By: loginName(), Exchange: exchange})
			},
		}, *selection)
	}
	return command
}
