package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/spillway/spillway/errorqueue"
)

// Scripts depend on these.
const (
	exitDone        = 0
	exitFailed      = 1
	exitUsage       = 2
	exitKept        = 3
	exitNotFound    = 4
	exitInterrupted = 130
)

// errKept follows a report that has already given the reasons.
var errKept = errors.New("some messages were kept")

// advised is an error with a sentence on what to do about it.
type advised struct {
	error
	advice string
}

func advise(err error, advice string) error { return advised{err, advice} }

func (e advised) Unwrap() error { return e.error }

// exit reports err, and returns its exit code.
func (a *app) exit(command *cobra.Command, err error) int {
	a.clearProgress()
	switch {
	case err == nil, errors.Is(err, errReaderLeft):
		return exitDone
	case errors.Is(err, errKept):
		return exitKept
	case errors.Is(err, context.Canceled) && !errors.Is(err, errorqueue.ErrDeliveryLimit):
		a.note("Interrupted. Nothing is lost.")
		return exitInterrupted
	}

	cause := a.hideLogins(err.Error())
	if !a.started {
		a.note("spillway: %s\nRun '%s --help' for usage.", block(cause), command.CommandPath())
		return exitUsage
	}
	a.note("spillway: %s", oneLine(cause))
	if hint := new(advised); errors.As(err, hint) && hint.advice != "" {
		a.note("%s", hint.advice)
	} else if errors.Is(err, errorqueue.ErrBusy) && a.config.Wait == 0 && command.Flags().Lookup("wait") != nil {
		a.note("To wait for a turn, add --wait 5m.")
	}
	if errors.Is(err, errorqueue.ErrNoMessage) || errors.Is(err, errorqueue.ErrNotHeld) {
		return exitNotFound
	}
	return exitFailed
}
