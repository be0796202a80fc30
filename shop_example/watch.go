package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spillway/spillway/fleet"
)

func (d *day) say(who, format string, args ...any) {
	d.out.Printf("  %-7s %s", who, fmt.Sprintf(format, args...))
}

// await looks again and again until it sees what it waits for, and then says what it saw.
func (d *day) await(ctx context.Context, who string, look func() (seen string, done bool, err error)) error {
	for last := "nothing"; ; time.Sleep(50 * time.Millisecond) {
		seen, done, err := look()
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return fmt.Errorf("waiting for the %s, last seen as %q: %w", who, last, err)
		}
		if last = seen; done {
			d.say(who, "%s", seen)
			return nil
		}
	}
}

// awaitLedger waits until all but so many events are booked. With none left, an entry too many is for checkBooks to find.
func (d *day) awaitLedger(ctx context.Context, waiting int) error {
	return d.await(ctx, "ledger", func() (string, bool, error) {
		var booked int
		var last string
		err := d.config.DB.QueryRowContext(ctx, `
			SELECT count(*), coalesce((SELECT order_id || ' ' || kind FROM ledger ORDER BY rowid DESC), 'none') FROM ledger`).Scan(&booked, &last)
		left := max(len(d.expected)-booked, 0)
		return fmt.Sprintf("%d of %d events booked; the last: %s", booked, len(d.expected), last), left == waiting, err
	})
}

// awaitFleet waits until at least so many replicas have the ledger's queue in this state, as "spillway status" would show.
func (d *day) awaitFleet(ctx context.Context, state fleet.State, replicas int) error {
	return d.await(ctx, "fleet", func() (string, bool, error) {
		status, err := d.operator.Status(ctx)
		var seen []string
		count := 0
		for _, r := range status.Replicas {
			for _, q := range r.Queues {
				if q.Queue != d.config.LedgerQueue {
					continue
				}
				seen = append(seen, fmt.Sprint(r.Version, " ", q.State))
				if q.State == state {
					count++
				}
			}
		}
		return strings.Join(seen, ", "), count >= replicas, err
	})
}

// awaitHeld waits until one key is held with so many events behind it, as "spillway keys" would show, and all others are booked.
func (d *day) awaitHeld(ctx context.Context, behind int) error {
	if err := d.await(ctx, "keys", func() (string, bool, error) {
		held, err := d.parked.HeldKeys(ctx, d.config.LedgerQueue)
		if len(held) != 1 {
			return fmt.Sprint(len(held), " keys are held"), false, err
		}
		k := held[0]
		return fmt.Sprintf("%s is held by %s, with %d events behind it", k.Key, k.MessageID, k.Behind), k.Behind == behind, err
	}); err != nil {
		return err
	}
	return d.awaitLedger(ctx, behind+1)
}
