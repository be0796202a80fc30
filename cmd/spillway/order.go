package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/view"
)

const waitsForReplicas = `

It waits for the replicas, and exits 0 only if all have obeyed.`

func (a *app) pauseCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "pause QUEUE",
		Short: "Stop every replica from taking a queue's messages",
		Long: `Stop every replica from taking a queue's messages, also those that start later.
Running calls finish, and no message is charged an attempt.
"spillway resume" ends the pause.` + waitsForReplicas,
		Example: `  spillway pause orders --reason "database upgrade" --for 30m`,
	}
	addEnd(command, a.asOrder(command, (*fleet.Client).Pause))
	return command
}

func (a *app) resumeCommand() *cobra.Command {
	command := &cobra.Command{Use: "resume QUEUE", Short: "End a queue's pause", Long: "End a queue's pause." + waitsForReplicas}
	a.asOrder(command, (*fleet.Client).Resume)
	return command
}

func (a *app) limitCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "limit QUEUE RATE|off",
		Short: "Limit a queue's calls a second, for all replicas together",
		Long: `Limit a queue's calls a second, for all replicas together, in place of their
setting rate-limit. With off, that setting applies again.` + waitsForReplicas,
		Example: "  spillway limit orders 20 --for 1h\n  spillway limit orders off",
	}
	var rate float64
	options := a.asOrder(command, func(client *fleet.Client, ctx context.Context, queue string, options fleet.Options) (fleet.Result, error) {
		return client.Limit(ctx, queue, rate, options)
	})
	addEnd(command, options)
	command.Args = func(command *cobra.Command, args []string) error {
		switch {
		case len(args) != 2:
			return errors.New("limit takes a queue, and a rate or off")
		case strings.EqualFold(args[1], "off") && options.For > 0:
			return errors.New("--for needs a rate")
		case !strings.EqualFold(args[1], "off") && positiveFlag(&rate).Set(strings.TrimSuffix(args[1], "/s")) != nil:
			return errors.New("the rate must be off or a number of calls a second above 0; to allow none, use pause")
		}
		return oneQueue(command, args[:1])
	}
	return command
}

func (a *app) parkProbeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "park-probe QUEUE",
		Short: "Get a queue past a message that reports an outage for ever",
		Long: `Get a queue past a message that reports an outage for ever. Each replica that
has an outage on the queue tries its probe now, and parks it if it fails again.` + waitsForReplicas,
	}
	a.asOrder(command, (*fleet.Client).ParkProbe)
	return command
}

func oneQueue(command *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New(command.Name() + " takes the name of one queue")
	}
	if err := queuesFlag(new([]string)).Set(args[0]); err != nil {
		return errors.New("the queue is wrong: " + err.Error())
	}
	return nil
}

type giveOrder func(*fleet.Client, context.Context, string, fleet.Options) (fleet.Result, error)

// asOrder makes a command give an order for the queue that is its first argument.
func (a *app) asOrder(command *cobra.Command, give giveOrder) *fleet.Options {
	options := new(fleet.Options)
	flags := command.Flags()
	flags.StringVar(&options.Reason, "reason", "", "a `TEXT` that says why, for the status and the log")
	flags.Var(textFlag(&options.By), "by", "record `NAME` as who gave the order (default your login name)")
	flags.Var(spanFlag(&a.fleet.Wait), "wait", "give the replicas this `DURATION` to answer (default 5s)")

	command.Args = oneQueue
	command.RunE = func(command *cobra.Command, args []string) error {
		if options.By == "" {
			options.By = loginName()
		}
		options.By, options.Reason = a.hideLogins(options.By), a.hideLogins(options.Reason)
		return a.withFleet(func(client *fleet.Client) error {
			result, err := give(client, command.Context(), args[0], *options)
			if err != nil && !errors.Is(err, fleet.ErrNotObeyed) {
				return err
			}
			if errors.Is(err, context.Canceled) {
				a.note("%s", view.Advice(result))
				return err
			}
			for _, sentence := range view.Outcome(result) {
				a.report("%s", oneLine(sentence))
			}
			if result.LogErr != nil {
				a.warn(result.LogErr)
			}
			if err != nil {
				return advise(err, view.Advice(result))
			}
			return nil
		})
	}
	return options
}

func addEnd(command *cobra.Command, options *fleet.Options) {
	command.Flags().Var(spanFlag(&options.For), "for", "end by itself after this `DURATION`, such as 30m or 2d")
}

// spanFlag takes a positive length of time.
func spanFlag(target *time.Duration) checkedFlag {
	return checkedFlag{set: func(value string) (err error) {
		if *target, err = parseSpan(value); err != nil || *target <= 0 {
			return errors.New("it must be a duration such as 90s, 15m, 1h30m or 7d")
		}
		return nil
	}}
}
