package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/readable"
)

type hitJSON struct {
	Queue string `json:"queue"`
	messageJSON
}

func (a *app) searchCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "search TEXT",
		Short: "Find a text in the messages of every parking queue",
		Long: `Find a text in all that show prints of a message, in error.queue and dlx_queue,
or in each --queue. Case does not matter, and * stands for anything.
The other commands select the same messages with --search.`,
		Example: "  spillway search cus_48136\n  spillway search '\"order\": 48136' --newer-than 1d",
	}
	selection := addSelection(command)
	cobra.CheckErr(command.Flags().MarkHidden("search"))
	asJSON := command.Flags().Bool("json", false, "print one JSON object for each message")
	settingsFile := addSettings(command)
	command.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 || strings.TrimSpace(args[0]) == "" || selection.Search != "" {
			return errors.New("search takes one text: put it in quotes if it has spaces")
		}
		selection.Search = args[0]
		return nil
	}
	command.RunE = func(command *cobra.Command, _ []string) error {
		return a.withParkingQueues(command.Context(), *settingsFile, func(queues []parkingQueue) (busy error) {
			for _, queue := range queues {
				// One busy queue must not hide what the others hold.
				if err := a.search(command.Context(), queue, *selection, *asJSON); errors.Is(err, errorqueue.ErrBusy) {
					busy = errors.Join(busy, err)
				} else if err != nil {
					return err
				}
			}
			return busy
		})
	}
	return command
}

func (a *app) search(ctx context.Context, queue parkingQueue, selection errorqueue.Selection, asJSON bool) error {
	query := readable.NewQuery(selection.Search)
	var count int
	for msg, err := range queue.Messages(ctx, selection) {
		switch {
		case err != nil:
		case asJSON:
			err = a.printJSON(hitJSON{queue.name, newMessageJSON(msg)})
		default:
			hit := query.Find(msg.Texts(), a.config.Codecs.Decode(msg.Delivery).Text)
			err = a.printf("%s  %s  %s  %s  %s\n    %s: %s", msg.ID, oneLine(queue.name), age(msg.LastFailedAt), originName(msg.Origin),
				readable.Shorten(errorText(msg.Error), 100), hit.Label, hit.Before+hit.Match+hit.After)
		}
		if err != nil {
			return err
		}
		count++
	}
	a.note("%s: %s found.", oneLine(queue.name), messages(count))
	return nil
}
