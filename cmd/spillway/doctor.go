package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/doctor"
	"github.com/spillway/spillway/internal/settingsfile"
	"github.com/spillway/spillway/preset"
)

// doctorOptions are the flags of the doctor command.
type doctorOptions struct {
	config           doctor.Config
	settingsFile     string
	asJSON, fix, yes bool
}

func (a *app) doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Find what on the broker can lose or strand messages",
		Long: `Find the policies, arguments and missing bindings that can lose or strand
messages. It reads RabbitMQ's management API, with the login and the virtual
host of the AMQP URL, and takes no message.

It exits with 0 if there are no findings but warnings. It exits with 1 if
messages are at risk, or if something could not be checked.`,
		Example: "  spillway doctor\n  spillway doctor --settings application.yml --work-queue orders\n  spillway doctor --fix",
	}
	var o doctorOptions
	flags := command.Flags()
	flags.Var(textFlag(&o.config.ManagementURL), "management-url", "the management plugin's `URL` (default the broker's host, on port 15672, or 15671 for amqps)")
	flags.Var(textFlag(&o.settingsFile), "settings", "the service's settings `FILE`, if it renames queues or exchanges")
	flags.Var(queuesFlag(&o.config.WorkQueues), "work-queue", "check only this `QUEUE` and those that serve it; may be repeated")
	// This hides the root's flag, which takes one queue.
	flags.VarP(queuesFlag(&o.config.ParkingQueues), "queue", "q", "check this `QUEUE` as one more parking queue; may be repeated")
	flags.BoolVar(&o.asJSON, "json", false, "print one JSON object")
	flags.BoolVar(&o.fix, "fix", false, "add the bindings and policies that mend the findings, after asking")
	flags.BoolVarP(&o.yes, "yes", "y", false, "with --fix, do not ask")
	_ = command.MarkFlagFilename("settings")

	command.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) > 0:
			// It is not quoted back, as it may be a URL with a password.
			return errors.New("doctor takes no arguments, only flags")
		case o.yes && !o.fix:
			return errors.New("--yes needs --fix")
		case o.fix && !o.yes && !a.canAsk:
			return errors.New("there is no terminal to ask on: add --yes, or leave --fix out")
		}
		return nil
	}
	command.RunE = func(command *cobra.Command, _ []string) error {
		a.started = true
		a.config.URL = cmp.Or(a.config.URL, os.Getenv(urlVariable), localBroker)
		o.config.URL, o.config.Timeout = a.config.URL, a.config.Timeout
		err := a.runDoctor(command.Context(), o)
		if errors.Is(err, doctor.ErrNoManagement) {
			return advise(err, "Turn the plugin on with 'rabbitmq-plugins enable rabbitmq_management', or say where it is with --management-url.")
		}
		return err
	}
	return command
}

func (a *app) runDoctor(ctx context.Context, o doctorOptions) (err error) {
	if o.settingsFile != "" {
		if o.config.Settings, err = readSettings(o.settingsFile); err != nil {
			return err
		}
	}
	o.config.Settings = a.withFleetPrefix(o.config.Settings)
	report, err := doctor.Check(ctx, o.config)
	if err != nil {
		return err
	}
	if o.fix && len(report.Changes()) > 0 {
		if err := a.fix(ctx, o, report); err != nil {
			return err
		}
		if report, err = doctor.Check(ctx, o.config); err != nil {
			return err
		}
	}

	// A reader that has left, such as head, must not turn a failed check into exit code 0.
	printErr := a.printReport(report, o.asJSON)
	return cmp.Or(a.conclude(report, o.fix), printErr)
}

func readSettings(path string) (*preset.Settings, error) {
	// More than the parser takes, so that it is the one to refuse a large file.
	content, err := readStart(path, settingsfile.MaxSize+1)
	if err != nil {
		return nil, err
	}
	settings, err := preset.ParseSettings(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &settings, nil
}

// fix writes to standard error, so that standard output has one report: that of what is left.
func (a *app) fix(ctx context.Context, o doctorOptions, report doctor.Report) error {
	changes := report.Changes()
	a.note("%s\n\nThe mends on %s:", findingsText(report.Findings, a.width), a.address())
	for _, change := range changes {
		a.note("  %s", change)
	}
	if !o.yes {
		if err := a.confirm(ctx, fmt.Sprintf("Make %s?", counted(len(changes), "change"))); err != nil {
			return err
		}
	}
	if err := doctor.Fix(ctx, o.config, changes); err != nil {
		return err
	}
	a.note("Made %s. Checking again.\n", counted(len(changes), "change"))
	return nil
}
