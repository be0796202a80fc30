package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/readable"
)

type heldKeyJSON struct {
	Key       string `json:"key"`
	Digest    string `json:"digest"`
	Since     string `json:"since"`
	State     string `json:"state"`
	MessageID string `json:"message_id"`
	ParkedIn  string `json:"parked_in,omitempty"`
	Behind    int    `json:"behind"`
}

func (a *app) keysCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "keys QUEUE",
		Short: "List a work queue's held keys, and how many messages wait behind each",
		Long: `List the keys that a work queue holds under the setting hold-keys, the oldest
first: since when, the message that holds each, and how many wait behind it.`,
		Example: "  spillway keys payments",
		Args:    cobra.ExactArgs(1),
	}
	asJSON := command.Flags().Bool("json", false, "print one JSON object for each key")
	command.RunE = func(command *cobra.Command, args []string) error {
		return a.withKeysOf(command.Context(), args[0], func(queue *errorqueue.Queue) error {
			keys, err := queue.HeldKeys(command.Context(), args[0])
			switch {
			case err != nil:
				return err
			case len(keys) == 0:
				a.note("No key of %s is held.", oneLine(args[0]))
				return nil
			case !*asJSON:
				return a.printf("%s", keyTable(keys))
			}
			for _, k := range keys {
				err = cmp.Or(err, a.printJSON(heldKeyJSON{
					k.Key, k.Digest, readable.Time(k.Since, time.RFC3339Nano), k.State, k.MessageID, k.ParkedIn, k.Behind,
				}))
			}
			return err
		})
	}
	return command
}

func keyTable(keys []errorqueue.HeldKey) string {
	var lines strings.Builder
	columns := tabwriter.NewWriter(&lines, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "KEY\tHELD FOR\tBEHIND\tMESSAGE\tSTATE")
	for _, k := range keys {
		state := k.State
		if k.ParkedIn != "" {
			state += " in " + k.ParkedIn
		}
		fmt.Fprintf(columns, "%s\t%s\t%d\t%s\t%s\n", k.Key, age(k.Since), k.Behind, cmp.Or(k.MessageID, unknown), state)
	}
	_ = columns.Flush() // A strings.Builder takes every write.
	return strings.TrimSuffix(lines.String(), "\n")
}

func (a *app) releaseCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "release QUEUE KEY",
		Short: "Let a held key go on without the message that holds it",
		Long: `Let a held key go on without the message that holds it. That message stays where
it is, and runs out of order if it comes back. To keep the order, replay it instead.

A key that is hard to type can be given by its digest, from "spillway keys --json".`,
		Example: "  spillway release payments acct_48136",
		Args:    cobra.ExactArgs(2),
	}
	var options errorqueue.ReleaseOptions
	addKeysExchange(command, &options.Exchange)
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx, work := command.Context(), args[0]
		return a.withKeysOf(ctx, work, func(queue *errorqueue.Queue) error {
			options.By = loginName()
			key, err := queue.ReleaseKey(ctx, work, args[1], options)
			switch {
			case errors.Is(err, errorqueue.ErrNotHeld):
				return advise(err, "To see the held keys, run: spillway keys "+oneLine(work))
			case err != nil:
				return err
			case key.State == "releasing":
				a.report("Key %s was released already, and has %s left to be handled.", key.Key, counted(key.Behind, "message"))
				return nil
			}
			a.report("Released %s.", describeKey(key))
			if key.ParkedIn != "" {
				a.note("The message that held it stays in %s, and would now run out of order.", key.ParkedIn)
			}
			a.record(ctx, fleet.Entry{Action: "release", Queue: work, Selection: "key " + key.Key}, 1, nil)
			return nil
		})
	}
	return command
}

func addKeysExchange(command *cobra.Command, exchange *string) {
	command.Flags().Var(textFlag(exchange), "exchange", "release keys through `EXCHANGE`, the service's topology.retry-exchange")
}

// withKeysOf opens a work queue, of which no message is read.
func (a *app) withKeysOf(ctx context.Context, work string, do func(*errorqueue.Queue) error) error {
	if work == "" {
		return errors.New("the queue's name is empty")
	}
	a.config.Queue = work
	switch err := a.withQueue(ctx, do); {
	case errors.Is(err, errorqueue.ErrNoQueue):
		return advise(err, "Check the queue's name, and the virtual host in the URL: this is "+a.address()+".")
	case errors.Is(err, errorqueue.ErrNoKeys):
		return advise(err, "Name a work queue whose service has the setting hold-keys.")
	default:
		return err
	}
}

func describeKey(key errorqueue.HeldKey) string {
	return fmt.Sprintf("key %s of %s, with %s behind it", key.Key, oneLine(key.Queue), messages(key.Behind))
}

// reportReleased names the keys that a drop releases, after a verb such as "Released".
func (a *app) reportReleased(verb string, keys []errorqueue.HeldKey) {
	const named = 10
	for _, key := range keys[:min(len(keys), named)] {
		a.report("%s %s.", verb, describeKey(key))
	}
	if len(keys) > named {
		a.report("%s %s.", verb, counted(len(keys)-named, "more key"))
	}
}

// andRelease is what a question adds for the keys that its drop would release.
func andRelease(keys []errorqueue.HeldKey) string {
	if len(keys) == 0 {
		return ""
	}
	return ", and release " + counted(len(keys), "held key")
}
