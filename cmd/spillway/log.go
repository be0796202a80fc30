package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/view"
)

func (a *app) logCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "log",
		Short: "Show who paused, limited, replayed or dropped what, and when",
		Long: `Show the record of actions from this command and the console, the newest last.
It is kept in the broker, and holds no bodies.`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("log takes no arguments, only flags")
			}
			return nil
		},
	}
	limit := 50
	command.Flags().Var(positiveFlag(&limit), "limit", "show the newest `N` entries (default 50)")
	asJSON := command.Flags().Bool("json", false, "print a line of JSON for each entry")

	command.RunE = func(command *cobra.Command, _ []string) error {
		return a.withFleet(func(client *fleet.Client) error {
			entries, err := client.Log(command.Context(), limit+1)
			if err != nil {
				return err
			}
			if len(entries) > limit {
				entries = entries[1:]
				a.note("There are older entries: raise --limit.")
			}
			switch {
			case *asJSON:
				for i := 0; i < len(entries) && err == nil; i++ {
					err = a.printJSON(entries[i])
				}
				return err
			case len(entries) == 0:
				return a.printf("Nothing is recorded on %s.", a.address())
			}
			return a.printf("%s", logText(entries))
		})
	}
	return command
}

func logText(entries []fleet.Entry) string {
	return columns(func(w io.Writer) {
		fmt.Fprintln(w, "WHEN (UTC)\tWHO\tACTION\tQUEUE\tCOUNT\tDETAILS")
		for _, e := range entries {
			details := []string{e.Selection, e.Detail, e.Reason}
			if e.Error != "" {
				details = append(details, "error: "+e.Error)
			}
			details = slices.DeleteFunc(details, func(detail string) bool { return detail == "" })
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", e.At.UTC().Format(time.DateTime), cell(e.By), cell(e.Action), cell(e.Queue),
				view.Count(e), oneLine(strings.Join(details, "; ")))
		}
	})
}
