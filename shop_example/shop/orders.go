package shop

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/inbox"
)

// Order is the body of POST /orders.
type Order struct {
	ID           string `json:"id"`
	Customer     string `json:"customer"`
	Cents        int    `json:"cents"`
	SecondsToPay int    `json:"seconds_to_pay"`
}

// Payment is the body of POST /orders/{id}/payment.
type Payment struct {
	// Token is what the bank gave the customer for this payment.
	Token string `json:"token"`
}

var (
	errOrderExists = errors.New("an order has this ID already")
	errNotUnpaid   = errors.New("no unpaid order has this ID")
)

// placeOrder commits the order, its event and its deadline together, and does not wait for the broker.
func (s *service) placeOrder(w http.ResponseWriter, r *http.Request) {
	var o Order
	if err := json.NewDecoder(r.Body).Decode(&o); err != nil || o.ID == "" || o.Customer == "" || o.Cents <= 0 || o.SecondsToPay <= 0 {
		http.Error(w, "an order is JSON with an id, a customer, cents and seconds_to_pay", http.StatusBadRequest)
		return
	}
	ctx := r.Context()
	s.respond(w, s.transact(ctx, func(tx *sql.Tx) error {
		err := tx.QueryRowContext(ctx, "INSERT INTO orders VALUES (?, ?, ?, 'unpaid') ON CONFLICT DO NOTHING RETURNING id", o.ID, o.Customer, o.Cents).Scan(&o.ID)
		if errors.Is(err, sql.ErrNoRows) {
			return errOrderExists
		} else if err != nil {
			return err
		}
		if err := s.publish(ctx, tx, Event{Kind: Placed, Order: o.ID, Customer: o.Customer, Cents: o.Cents}); err != nil {
			return err
		}
		deadline := message.NewMessageWithContext(ctx, deadlineUUID(o.ID), []byte(o.ID))
		delay.Message(deadline, delay.For(time.Duration(o.SecondsToPay)*time.Second))
		return s.box.Publisher(tx).Publish(s.DeadlineQueue, deadline)
	}))
}

func (s *service) payOrder(w http.ResponseWriter, r *http.Request) {
	var p Payment
	if err := json.NewDecoder(r.Body).Decode(&p); err != nil || p.Token == "" {
		http.Error(w, "a payment is JSON with a token", http.StatusBadRequest)
		return
	}
	ctx, id := r.Context(), r.PathValue("id")
	s.respond(w, s.transact(ctx, func(tx *sql.Tx) error {
		if err := s.closeOrder(ctx, tx, Event{Kind: Paid, Order: id, Token: p.Token}); err != nil {
			return err
		}
		// If it is too late to withdraw the deadline, cancelUnpaid will find the order paid.
		_, err := s.box.Cancel(ctx, tx, deadlineUUID(id))
		return err
	}))
}

// cancelUnpaid handles a deadline that has come due.
func (s *service) cancelUnpaid(msg *message.Message) error {
	ctx := msg.Context()
	err := s.closeOrder(ctx, inbox.Tx(ctx), Event{Kind: Cancelled, Order: string(msg.Payload)})
	if errors.Is(err, errNotUnpaid) {
		return nil
	}
	return err
}

func deadlineUUID(order string) string { return order + "/deadline" }

// closeOrder marks an unpaid order as paid or cancelled, and publishes that.
func (s *service) closeOrder(ctx context.Context, tx *sql.Tx, e Event) error {
	err := tx.QueryRowContext(ctx, "UPDATE orders SET status = ? WHERE id = ? AND status = 'unpaid' RETURNING customer, cents", e.Kind, e.Order).Scan(&e.Customer, &e.Cents)
	if errors.Is(err, sql.ErrNoRows) {
		return errNotUnpaid
	} else if err != nil {
		return err
	}
	return s.publish(ctx, tx, e)
}

// publish sends the event if tx commits. A customer's events keep the order of their commits, because SQLite's
// transactions take turns. On another database, lock the customer's row first.
func (s *service) publish(ctx context.Context, tx *sql.Tx, e Event) error {
	msg, err := e.Message(ctx)
	if err != nil {
		return err
	}
	return s.box.Publisher(tx).Publish(s.LedgerQueue, msg)
}

func (s *service) transact(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := s.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // It does nothing after the commit.
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func (s *service) respond(w http.ResponseWriter, err error) {
	switch {
	case err == nil:
		w.WriteHeader(http.StatusAccepted)
	case errors.Is(err, errOrderExists), errors.Is(err, errNotUnpaid):
		http.Error(w, err.Error(), http.StatusConflict)
	default:
		s.Logger.Error("A request has failed", err, nil)
		http.Error(w, "the shop cannot take this request", http.StatusInternalServerError)
	}
}
