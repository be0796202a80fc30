package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strconv"
	"time"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/fleet"
)

// operatorInterval is how often a campaign's operator looks at the parking queues, and so how long a message stays there at least.
const operatorInterval = 1500 * time.Millisecond

// nextURL goes through the proxies, so that the faults hit the operator too.
func (c *campaign) nextURL() string { return c.proxies[int(c.dialled.Add(1))%len(c.proxies)].url() }

func (c *campaign) withFleet(work func(*fleet.Client) error) error {
	client, err := fleet.New(fleet.Config{URL: c.nextURL(), Timeout: brokerTimeout, Wait: time.Second})
	if err != nil {
		return err
	}
	defer client.Close()
	return work(client)
}

func (c *campaign) withQueue(ctx context.Context, name string, work func(*errorqueue.Queue) error) error {
	queue, err := errorqueue.Open(ctx, errorqueue.Config{URL: c.nextURL(), Queue: name, Timeout: 2 * brokerTimeout})
	if err != nil {
		return err
	}
	defer queue.Close()
	return work(queue)
}

// tendParkingQueues enters each parked message in the books. It then drops those that are malformed, and replays the others.
func (c *campaign) tendParkingQueues(ctx context.Context) {
	seen := map[string][]string{}
	for failures := 0; pause(ctx, operatorInterval) == nil; {
		var err error
		for _, name := range []string{names.Error.Queue, names.DeadLetter.Queue} {
			err = errors.Join(err, c.withQueue(ctx, name, func(queue *errorqueue.Queue) (err error) {
				seen[name], err = c.tend(ctx, queue, seen[name])
				return err
			}))
		}
		if failures++; err == nil {
			failures = 0
		} else if failures%5 == 0 {
			log.Printf("%s: the operator has failed %d times in a row: %v", c.plan.name, failures, err)
		}
	}
}

// tend acts on the messages that were there the last time, and returns the IDs of all.
func (c *campaign) tend(ctx context.Context, queue *errorqueue.Queue, before []string) (seen []string, err error) {
	if depth, err := queue.Depth(ctx, ""); err != nil || depth.Ready == 0 {
		return before, err
	}
	var toReplay, toDrop []string
	for msg, err := range queue.Messages(ctx, errorqueue.Selection{}) {
		if err != nil {
			return before, err
		}
		number, err := strconv.Atoi(msg.MessageID)
		if err != nil || !c.books.recordParked(number, msg.Delivery.Body, msg.History.Count > 0, time.Now()) {
			return before, fmt.Errorf("a parked message has the unknown number %q", msg.MessageID)
		}
		switch k := c.books.kindOf(number); {
		case !slices.Contains(before, msg.ID):
			if k == healthy || k == flaky || msg.History.Count > 0 {
				log.Printf("%s: message %d is parked after %d attempt(s): %s", c.plan.name, number, msg.Attempts, msg.Error)
			}
		case k == malformed:
			toDrop = append(toDrop, msg.ID)
		default:
			toReplay = append(toReplay, msg.ID)
		}
		seen = append(seen, msg.ID)
	}

	var replayed, dropped errorqueue.Report
	var replayErr, dropErr error
	if len(toReplay) > 0 {
		replayed, replayErr = queue.Replay(ctx, errorqueue.Selection{Exactly: toReplay}, errorqueue.ReplayOptions{})
	}
	if len(toDrop) > 0 {
		dropped, dropErr = queue.Drop(ctx, errorqueue.Selection{Exactly: toDrop}, errorqueue.DropOptions{})
	}
	c.count(func(t *tally) { t.replayed, t.dropped = t.replayed+len(replayed.IDs), t.dropped+len(dropped.IDs) })
	return seen, errors.Join(replayErr, dropErr)
}

// watchStatus asks the fleet while a key stands still. A status that cannot be had is no report.
func (c *campaign) watchStatus(ctx context.Context) {
	for pause(ctx, c.plan.stallLimit/10) == nil {
		if c.books.checkStalls(time.Now()).lasted < c.plan.stallLimit/2 {
			continue
		}
		_ = c.withFleet(func(client *fleet.Client) error {
			status, err := client.Status(ctx)
			if err == nil && slices.ContainsFunc(status.Replicas, showsTrouble) {
				c.books.recordReport(time.Now())
			}
			return err
		})
	}
}

func showsTrouble(r fleet.Replica) bool {
	return !r.Healthy || slices.ContainsFunc(r.Queues, func(q fleet.Queue) bool { return q.State != fleet.Running && q.State != fleet.Standby })
}

func (c *campaign) checkNoKeyIsHeld(ctx context.Context) error {
	return c.withQueue(ctx, names.Error.Queue, func(queue *errorqueue.Queue) error {
		held, err := queue.HeldKeys(ctx, workQueue)
		if len(held) > 0 {
			return fmt.Errorf("%d key(s) are held, such as %+v", len(held), held[0])
		}
		return err
	})
}
