package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/broker"
)

const (
	urlVariable = "AMQP_URL"
	localBroker = "amqp://localhost:5672/"

	// The preset's names for its two parking queues.
	errorQueue, deadLetterQueue = "error.queue", "dlx_queue"
)

// app is what the commands share.
type app struct {
	*terminal
	config errorqueue.Config
	// named has each --queue that was given. Most commands take only the last, which is config.Queue.
	named    []string
	decoding decoding
	fleet    fleet.Config
	// started tells a failure from a mistake in the command line, which cobra reports alike.
	started bool
	// hideLogins is for texts that may quote the command line.
	hideLogins func(string) string
}

func run(ctx context.Context, t *terminal, args []string) (exitCode int) {
	a := &app{
		terminal:   t,
		config:     errorqueue.Config{Queue: errorQueue, Progress: t.progress, Warn: t.warn},
		hideLogins: loginHider(append([]string{os.Getenv(urlVariable)}, args...)),
	}
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(helpWriter{a})
	root.SetErr(t.stderr)
	return a.exit(root.ExecuteContextC(ctx))
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "spillway",
		Short: "See what failed in RabbitMQ and why, and replay it",
		Long: `See what is in a RabbitMQ error queue and why, and replay it.

Looking removes nothing, but a quorum queue counts each look as a delivery, and
by default RabbitMQ 4 drops a message at the 21st. The parking queues that
Spillway declares are safe. Raise the delivery limit of any other first.

Exit codes: 0 done, 1 failed, 2 wrong command line, 3 some messages were
kept, 4 an ID was not found, 130 interrupted.`,
		Example: `  spillway stats
  spillway search cus_48136
  spillway replay --origin payments --rate 50`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)

	flags := root.PersistentFlags()
	// The variable is no flag default, because help would print it, password and all.
	flags.Var(textFlag(&a.config.URL), "url", "the broker's amqp[s] `URL` (default $"+urlVariable+", or localhost)")
	flags.VarP(a.queueFlag(), "queue", "q", "the error `QUEUE`")
	flags.DurationVar(&a.config.Timeout, "timeout", 30*time.Second, "how long to wait for the broker")

	for _, command := range []*cobra.Command{
		a.statsCommand(), a.searchCommand(), a.listCommand(), a.showCommand(), a.replayCommand(), a.dropCommand(), a.exportCommand(),
	} {
		command.Flags().Var(waitFlag(&a.config.Wait), "wait", "wait up to `DURATION` for a turn at a queue that is busy")
		a.decoding.addFlags(command)
		root.AddCommand(command)
	}
	root.AddCommand(a.importCommand(), a.keysCommand(), a.releaseCommand())
	root.AddCommand(a.doctorCommand(), a.consoleCommand())
	a.addFleet(root)
	return root
}

// withQueue runs work on the open queue.
func (a *app) withQueue(ctx context.Context, work func(*errorqueue.Queue) error) error {
	if slices.ContainsFunc(a.named, func(name string) bool { return name != a.config.Queue }) {
		a.note("Warning: this command takes one --queue, and only the last counts: %s.", oneLine(a.config.Queue))
	}
	queue, err := a.open(ctx)
	if err != nil {
		return err
	}
	defer queue.Close()
	if err = work(queue); errors.Is(err, errorqueue.ErrNoMessage) {
		return advise(err, a.otherQueueHint(ctx, queue))
	}
	return err
}

// open opens config.Queue.
func (a *app) open(ctx context.Context) (_ *errorqueue.Queue, err error) {
	if a.config.Codecs, err = a.decoding.load(); err != nil {
		return nil, err
	}
	a.started = true
	a.config.URL = cmp.Or(a.config.URL, os.Getenv(urlVariable), localBroker)
	queue, err := errorqueue.Open(ctx, a.config)
	if errors.Is(err, errorqueue.ErrNoQueue) {
		return nil, advise(err, "Check --queue, and the virtual host in the URL: this is "+a.address()+".")
	}
	return queue, err
}

// otherQueueHint returns a sentence that points to the other parking queue, if that holds messages. It only counts them.
func (a *app) otherQueueHint(ctx context.Context, queue *errorqueue.Queue) string {
	if other := siblingOf(a.config.Queue); other != "" {
		if depth, _ := queue.Depth(ctx, other); depth.Ready > 0 {
			return fmt.Sprintf("%[1]s holds %[2]s: add --queue %[1]s.", oneLine(other), messages(depth.Ready))
		}
	}
	return ""
}

func (a *app) pointToOtherQueue(ctx context.Context, queue *errorqueue.Queue) {
	if hint := a.otherQueueHint(ctx, queue); hint != "" {
		a.note("%s", hint)
	}
}

func (a *app) address() string {
	// Open has accepted the URL.
	address, _ := broker.Config{URI: a.config.URL}.Address()
	return address.String()
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "unknown"
}
