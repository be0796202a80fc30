package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/preset"
)

// curable returns the errors for which an operator replays a message. Any other stays parked, for the ledger to judge.
func (s scenario) curable() []string {
	errs := []string{errNeedsReplay.Error()}
	if slices.ContainsFunc(s.faults, func(f fault) bool { return f.name == "unbind the outputs" }) {
		errs = append(errs, `exchange "`+outputs+`" with key "`+outputs+`": `+preset.ErrUnroutable.Error())
	}
	return errs
}

func (s scenario) isCurable(errorText string) bool {
	return slices.ContainsFunc(s.curable(), func(text string) bool { return strings.Contains(errorText, text) })
}

// replayAll sends back from the error queue what a replay cures.
func (r *run) replayAll(ctx context.Context) error {
	return retry(ctx, "a replay", func() error { return r.replay(ctx, errorqueue.Config{Queue: names.Error.Queue}) })
}

// replayHalf calls interrupt when a replay is halfway through the queue. The replay may then fail, but must lose nothing.
func (r *run) replayHalf(ctx context.Context, interrupt func() error) error {
	var interrupted bool
	var failure error
	_ = r.replay(ctx, errorqueue.Config{Queue: names.Error.Queue, Progress: func(done, total int) {
		if !interrupted && done >= total/2 {
			interrupted, failure = true, interrupt()
		}
	}})
	if !interrupted {
		return interrupt() // There was nothing to replay.
	}
	return failure
}

func (r *run) replay(ctx context.Context, config errorqueue.Config) error {
	config.URL, config.Timeout = r.proxies[0].url(), 5*brokerTimeout
	queue, err := errorqueue.Open(ctx, config)
	if err != nil {
		return err
	}
	defer queue.Close()
	for _, text := range r.scenario.curable() {
		report, err := queue.Replay(ctx, errorqueue.Selection{Match: text}, errorqueue.ReplayOptions{})
		r.replayed += len(report.IDs)
		for _, kept := range report.Kept {
			err = errors.Join(err, kept.Reason)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
