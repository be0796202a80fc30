package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/recoverer"
)

func (s *shop) haveABadDay(ctx context.Context) error {
	for _, scene := range []func(context.Context) error{s.sellAsUsual, s.sendTwice, s.loseAnAnswer, s.loseTheBank, s.parkAndReplay} {
		if err := scene(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *shop) sellAsUsual(ctx context.Context) error {
	s.heading("Three customers order.")
	if err := s.place(ctx, "ada", "bob", "cy"); err != nil {
		return err
	}
	return s.awaitDone(ctx, 3)
}

func (s *shop) sendTwice(ctx context.Context) error {
	s.heading("Bob's order is sent again. The inbox knows it, so the bank is not asked.")
	if err := s.publish(ctx, s.placed["bob"][0]); err != nil {
		return err
	}
	// The stored receipt is published again, and the inbox knows that too.
	return s.awaitDone(ctx, 1)
}

func (s *shop) loseAnAnswer(ctx context.Context) error {
	s.heading("The bank's answer to ada-2 is lost. Her next order waits for the retry, and Bob's does not.")
	s.bank.change(func() { s.bank.unanswered = "ada-2" })
	if err := s.place(ctx, "ada", "ada", "bob"); err != nil {
		return err
	}
	return s.awaitDone(ctx, 3)
}

func (s *shop) loseTheBank(ctx context.Context) error {
	s.heading("The bank goes down, and six orders come in. Charging pauses, and only probes are sent. Nothing is parked.")
	s.bank.change(func() { s.bank.down = true })
	if err := s.place(ctx, "ada", "bob", "cy", "ada", "bob", "cy"); err != nil {
		return err
	}
	if err := s.await(ctx, "charge", recoverer.Paused, 1); err != nil {
		return err
	}
	time.Sleep(2 * time.Second)
	s.bank.change(func() {
		s.bank.down = false
		s.say("bank", "is back")
	})
	return s.awaitDone(ctx, 6)
}

func (s *shop) parkAndReplay(ctx context.Context) error {
	s.heading("Dee's card has expired, and another order is cut short. No retry can help, so both are parked.")
	s.bank.change(func() { s.bank.expired = "dee" })
	if err := s.place(ctx, "dee"); err != nil {
		return err
	}
	if err := s.publisher.Publish(s.orders, message.NewMessageWithContext(ctx, "eve-1", []byte(`{"id": "eve-1", "custo`))); err != nil {
		return err
	}
	if err := s.await(ctx, "charge", recoverer.Republished, 2); err != nil {
		return err
	}

	s.heading(`Dee has a new card. Her order is sent back, as by: spillway replay --match "expired"`)
	s.bank.change(func() { s.bank.expired = "" })
	parked, err := errorqueue.Open(ctx, errorqueue.Config{URL: s.uri, Queue: s.settings.Topology.Error.Queue})
	if err != nil {
		return err
	}
	defer parked.Close()
	if _, err := parked.Replay(ctx, errorqueue.Selection{Match: "expired"}, errorqueue.ReplayOptions{}); err != nil {
		return err
	}
	return s.awaitDone(ctx, 1)
}

// awaitDone waits until so many more orders have been charged, and their receipts mailed.
func (s *shop) awaitDone(ctx context.Context, orders int) error {
	return cmp.Or(s.await(ctx, "charge", recoverer.Handled, orders), s.await(ctx, "mail", recoverer.Handled, orders))
}

// place publishes a new order for each of the customers.
func (s *shop) place(ctx context.Context, customers ...string) error {
	for _, customer := range customers {
		number := len(s.placed[customer]) + 1
		o := order{ID: fmt.Sprint(customer, "-", number), Customer: customer, Cents: 500*number + 125*len(customer)}
		s.placed[customer] = append(s.placed[customer], o)
		if err := s.publish(ctx, o); err != nil {
			return err
		}
	}
	return nil
}

// publish returns once the order is in its queue.
func (s *shop) publish(ctx context.Context, o order) error {
	body, err := json.Marshal(o)
	if err != nil {
		return err
	}
	// The inbox knows a duplicate by its UUID, so that is the order's ID.
	msg := message.NewMessageWithContext(ctx, o.ID, body)
	msg.Metadata.Set("customer", o.Customer)
	return s.publisher.Publish(s.orders, msg)
}
