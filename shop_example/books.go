package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	_ "modernc.org/sqlite" // "sqlite"

	"github.com/spillway/spillway/errorqueue"
)

func (s *shop) openBooks(ctx context.Context, dir string) (err error) {
	if s.db, err = sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=journal_mode(WAL)&_pragma=busy_timeout(10000)"); err != nil {
		return err
	}
	// There are no unique keys, so that anything done twice would show.
	_, err = s.db.ExecContext(ctx, `
		CREATE TABLE charges (order_id TEXT, customer TEXT, cents INTEGER);
		CREATE TABLE receipts (order_id TEXT)`)
	return err
}

// checkBooks compares the database with what was ordered, with the bank and with the broker.
func (s *shop) checkBooks(ctx context.Context) error {
	charged, err := s.readCharges(ctx)
	if err != nil {
		return err
	}
	var charges, cents, receipts, chargesWithReceipt int
	err = s.db.QueryRowContext(ctx, `
		SELECT count(*), coalesce(sum(cents), 0), (SELECT count(*) FROM receipts), count(*) FILTER (WHERE order_id IN receipts)
		FROM charges`).Scan(&charges, &cents, &receipts, &chargesWithReceipt)
	if err != nil {
		return err
	}
	parked, err := s.readParked(ctx)
	if err != nil {
		return err
	}

	s.heading("The books:")
	return errors.Join(
		s.check(maps.EqualFunc(charged, s.placed, slices.Equal), "%d charges: one for each order, and each customer's in order", charges),
		s.check(cents == s.bank.total(), "%s in the books, and %s at the bank", money(cents), money(s.bank.total())),
		s.check(receipts == charges && chargesWithReceipt == charges, "%d receipts: one for each charge", receipts),
		s.check(slices.Equal(parked, []string{"eve-1"}), "only the broken order is still parked: %v", parked),
	)
}

func (s *shop) check(holds bool, format string, args ...any) error {
	if !holds {
		s.say("WRONG", format, args...)
		return fmt.Errorf("the books are wrong: "+format, args...)
	}
	s.say("ok", format, args...)
	return nil
}

func (s *shop) readCharges(ctx context.Context) (map[string][]order, error) {
	rows, err := s.db.QueryContext(ctx, "SELECT order_id, customer, cents FROM charges ORDER BY rowid")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	charged := map[string][]order{}
	for rows.Next() {
		var o order
		if err := rows.Scan(&o.ID, &o.Customer, &o.Cents); err != nil {
			return nil, err
		}
		charged[o.Customer] = append(charged[o.Customer], o)
	}
	return charged, rows.Err()
}

func (s *shop) readParked(ctx context.Context) (ids []string, _ error) {
	queue, err := errorqueue.Open(ctx, errorqueue.Config{URL: s.uri, Queue: s.settings.Topology.Error.Queue})
	if err != nil {
		return nil, err
	}
	defer queue.Close()
	for msg, err := range queue.Messages(ctx, errorqueue.Selection{}) {
		if err != nil {
			return nil, err
		}
		ids = append(ids, msg.MessageID)
	}
	return ids, nil
}

func money(cents int) string { return fmt.Sprintf("$%d.%02d", cents/100, cents%100) }
