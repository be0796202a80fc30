package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spillway/spillway/errorqueue"
)

// checkBooks compares the database with what the customers did, with the bank and with the broker.
func (d *day) checkBooks(ctx context.Context) error {
	expected := map[string][]string{}
	for _, e := range d.expected {
		expected[e.Customer] = append(expected[e.Customer], e.Order+" "+e.Kind)
	}
	booked, err := d.readLedger(ctx)
	if err != nil {
		return err
	}
	var entries, debt, paid, unpaid, deadlines int
	if err := d.config.DB.QueryRowContext(ctx, `
		SELECT count(*), coalesce(sum(cents), 0), coalesce(-sum(cents) FILTER (WHERE kind = 'paid'), 0),
			(SELECT count(*) FROM orders WHERE status = 'unpaid'),
			(SELECT count(*) FROM spillway_outbox WHERE state = 'scheduled')
		FROM ledger`).Scan(&entries, &debt, &paid, &unpaid, &deadlines); err != nil {
		return err
	}
	parked, err := d.readParked(ctx)
	if err != nil {
		return err
	}
	return errors.Join(
		d.check(maps.EqualFunc(booked, expected, slices.Equal), "%d entries: one for each event, and each customer's in order", entries),
		d.check(paid == d.bank.total(), "%s paid in the ledger, and %s at the bank", money(paid), money(d.bank.total())),
		d.check(unpaid == 0 && debt == 0, "%d orders unpaid, and %s owed", unpaid, money(debt)),
		d.check(deadlines == 0, "%d deadlines left in the outbox: each payment withdraws its own", deadlines),
		d.check(len(parked) == 0, "%d events parked", len(parked)),
	)
}

func (d *day) check(holds bool, format string, args ...any) error {
	if !holds {
		d.say("WRONG", format, args...)
		return fmt.Errorf("the books are wrong: "+format, args...)
	}
	d.say("ok", format, args...)
	return nil
}

// readLedger returns each customer's entries, oldest first.
func (d *day) readLedger(ctx context.Context) (map[string][]string, error) {
	rows, err := d.config.DB.QueryContext(ctx, "SELECT customer, order_id || ' ' || kind FROM ledger ORDER BY rowid")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	booked := map[string][]string{}
	for rows.Next() {
		var customer, entry string
		if err := rows.Scan(&customer, &entry); err != nil {
			return nil, err
		}
		booked[customer] = append(booked[customer], entry)
	}
	return booked, rows.Err()
}

func (d *day) readParked(ctx context.Context) (parked []errorqueue.Message, _ error) {
	for msg, err := range d.parked.Messages(ctx, errorqueue.Selection{}) {
		if err != nil {
			return nil, err
		}
		parked = append(parked, msg)
	}
	return parked, nil
}

func money(cents int) string { return fmt.Sprintf("$%.2f", float64(cents)/100) }
