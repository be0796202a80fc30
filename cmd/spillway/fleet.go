package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/user"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/transport"
	"github.com/spillway/spillway/preset"
)

// addFleet gives the root the fleet's commands, and the flag that all commands need for its log.
func (a *app) addFleet(root *cobra.Command) {
	root.PersistentFlags().Var(checkedFlag{set: func(prefix string) error {
		if a.fleet.Prefix = prefix; prefix == "" || !transport.IsPrefix(prefix) {
			return errors.New("it must " + transport.PrefixRule)
		}
		return nil
	}}, "fleet-prefix", "the services' setting fleet.prefix, if that is not the `NAME` "+transport.DefaultPrefix)
	root.AddCommand(a.statusCommand(), a.pauseCommand(), a.resumeCommand(), a.limitCommand(), a.parkProbeCommand(), a.logCommand())
}

// withFleet runs work on a client of the fleet.
func (a *app) withFleet(work func(*fleet.Client) error) error {
	a.started = true
	a.config.URL = cmp.Or(a.config.URL, os.Getenv(urlVariable), localBroker)
	config := a.fleet
	config.URL, config.TLS, config.Timeout, config.Warn = a.config.URL, a.config.TLS, a.config.Timeout, a.warn
	client, err := fleet.New(config)
	if err != nil {
		return err
	}
	defer client.Close()
	return work(client)
}

// record puts an action on count messages into the fleet's log, with its error if it has one. A failure to do so is only a warning.
func (a *app) record(ctx context.Context, entry fleet.Entry, count int, cause error) {
	if count == 0 {
		return
	}
	entry.By, entry.Queue, entry.Count = cmp.Or(entry.By, loginName()), cmp.Or(entry.Queue, a.config.Queue), count
	if cause != nil {
		entry.Error = cause.Error()
	}
	for _, typed := range []*string{&entry.By, &entry.Selection, &entry.Detail, &entry.Error} {
		*typed = a.hideLogins(*typed)
	}
	if err := a.withFleet(func(client *fleet.Client) error { return client.Record(ctx, entry) }); err != nil {
		a.warn(err)
	}
}

func loginName() string {
	if account, err := user.Current(); err == nil {
		return account.Username
	}
	return os.Getenv("USER")
}

// withFleetPrefix returns a service's settings, which may be nil for the defaults, with the prefix of the command line.
func (a *app) withFleetPrefix(settings *preset.Settings) *preset.Settings {
	if a.fleet.Prefix == "" {
		return settings
	}
	changed := preset.DefaultSettings()
	if settings != nil {
		changed = *settings
	}
	changed.Fleet.Prefix = a.fleet.Prefix
	return &changed
}
