package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

const (
	firstOrder     = 48_000
	incidentOrders = 2400
	// The shop's later orders are bounded too, at about an hour's worth.
	laterOrders = 3600
	lockedOrder = firstOrder + 1850
)

type order struct {
	ID       int      `json:"order"`
	Customer string   `json:"customer"`
	Amount   int      `json:"amount_cents"`
	Currency string   `json:"currency"`
	Items    []item   `json:"items"`
	Address  *address `json:"address"`
}

type item struct {
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity"`
}

type address struct {
	Postcode string `json:"postcode"`
	Country  string `json:"country"`
}

// shop publishes orders, and consumes them through Spillway.
type shop struct {
	settings  preset.Settings
	publisher *amqp.Publisher
	replicas  []replica
	orders    int

	isOver atomic.Bool
	// calls counts the handlers' calls.
	calls atomic.Int64
	// recovered counts the replayed messages that have succeeded since the last report.
	recovered atomic.Int64
}

type replica struct {
	rabbit *preset.Preset
	router *message.Router
}

func openShop(ctx context.Context, url string) (s *shop, err error) {
	s = &shop{settings: preset.DefaultSettings()}
	s.settings.Concurrency = 16
	s.settings.Fleet.Service = "shop"
	s.settings.Retry.InitialInterval = 50 * time.Millisecond
	s.settings.Queues = map[string]preset.QueueSettings{"ledger": {OrderBy: "account", HoldKeys: 100, Partitions: 6}}

	config := amqp.NewDurableQueueConfig(url)
	for range 3 {
		if err := s.startReplica(ctx, config); err != nil {
			return nil, err
		}
	}
	s.publisher, err = amqp.NewPublisher(config, watermill.NopLogger{})
	return s, err
}

func (s *shop) startReplica(ctx context.Context, config amqp.Config) error {
	logger := watermill.NopLogger{}
	patient := s.settings.Policy
	patient.DelayedRetry = []time.Duration{2 * time.Minute}
	rabbit, err := preset.New(config, s.settings, logger, preset.ForHandler("send-receipt", patient))
	if err != nil {
		return err
	}
	subscriber, err := rabbit.NewSubscriber()
	if err != nil {
		return err
	}
	router := message.NewDefaultRouter(logger)
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler("charge-card", "payments", subscriber, s.handler(s.charge))
	router.AddConsumerHandler("book-carrier", "shipments", subscriber, s.handler(s.ship))
	router.AddConsumerHandler("send-receipt", "receipts", subscriber, s.handler(s.mail))
	router.AddConsumerHandler("post-entry", "ledger", subscriber, s.handler(s.post))
	s.replicas = append(s.replicas, replica{rabbit, router})
	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(ctx) }()
	select {
	case <-router.Running():
		return nil
	case err := <-stopped:
		return errors.Join(err, errors.New("the shop did not start"))
	}
}

func (s *shop) close() {
	_ = s.publisher.Close()
	for _, r := range s.replicas {
		_ = r.router.Close()
		_ = r.rabbit.Close()
	}
}

func (s *shop) handler(handle func(order) error) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		s.calls.Add(1)
		var o order
		if err := middleware.DecodeJSON(msg, &o); err != nil {
			return err
		}
		err := handle(o)
		if delivery, _ := preset.DeliveryFromCtx(msg.Context()); err == nil && delivery.Headers[header.HistoryName] != nil {
			s.recovered.Add(1)
		}
		return err
	}
}

// isHit reports whether a fault that peaks at some part of the incident hits an order. None does afterwards.
func (s *shop) isHit(o order, peak, width, share float64) bool {
	elapsed := float64(o.ID-firstOrder) / incidentOrders
	luck := rand.New(rand.NewPCG(uint64(o.ID), math.Float64bits(peak))).Float64()
	distance := (elapsed - peak) / width
	return !s.isOver.Load() && luck < share*math.Exp(-distance*distance)
}

func (s *shop) charge(o order) error {
	switch {
	case o.Currency != "EUR" && o.Currency != "USD":
		return fmt.Errorf("charge order %d: no exchange rate for currency %q", o.ID, o.Currency)
	case s.isHit(o, 0.45, 0.2, 0.9):
		return fmt.Errorf("charge order %d: Post \"https://bank.example/v2/charges\": connection refused", o.ID)
	}
	return nil
}

func (s *shop) ship(o order) error {
	// This panics on an order with no address.
	if o.Address.Country != "" && s.isHit(o, 0.7, 0.14, 0.35) {
		return fmt.Errorf("book carrier for order %d: context deadline exceeded", o.ID)
	}
	return nil
}

func (s *shop) mail(o order) error {
	if s.isHit(o, 0.6, 0.2, 0.15) {
		return fmt.Errorf("mail to %s: 451 try again later", o.Customer)
	}
	return nil
}

// post fails on one order until the incident is over, so that its account is held.
func (s *shop) post(o order) error {
	if o.ID == lockedOrder && !s.isOver.Load() {
		return fmt.Errorf("post order %d: account %s is locked for an audit", o.ID, accountOf(o))
	}
	return nil
}

func accountOf(o order) string { return fmt.Sprintf("acct_%02d", o.ID%37) }

func (s *shop) haveIncident(ctx context.Context, length time.Duration) error {
	start := time.Now()
	for i := range incidentOrders {
		if err := s.takeOrder(true); err != nil {
			return err
		}
		if err := sleep(ctx, time.Until(start.Add(length*time.Duration(i)/incidentOrders))); err != nil {
			return err
		}
	}
	// The consumers may lag, and the last failures have attempts left.
	for before := int64(-1); s.calls.Load() != before; {
		before = s.calls.Load()
		if err := sleep(ctx, 2*time.Second); err != nil {
			return err
		}
	}
	s.isOver.Store(true)
	return nil
}

// carryOn takes sound orders, and says when replayed ones succeed.
func (s *shop) carryOn(ctx context.Context) error {
	for sleep(ctx, time.Second) == nil {
		if s.orders < incidentOrders+laterOrders {
			if err := s.takeOrder(false); err != nil {
				return err
			}
		}
		if n := s.recovered.Swap(0); n > 0 {
			log.Printf("Replayed messages that the shop has now handled: %d", n)
		}
	}
	return nil
}

func (s *shop) takeOrder(mayBeFlawed bool) error {
	s.orders++
	o := order{
		ID: firstOrder + s.orders, Customer: fmt.Sprintf("cus_%06d", rand.N(1_000_000)), Amount: 499 + 100*rand.N(240), Currency: "EUR",
		Items:   []item{{fmt.Sprintf("KT-%04d", rand.N(10_000)), 1 + rand.N(3)}},
		Address: &address{fmt.Sprintf("%05d", 10_000+rand.N(80_000)), "DE"},
	}
	if mayBeFlawed && rand.N(40) == 0 {
		o.Currency = "EURO"
	}
	if mayBeFlawed && rand.N(110) == 0 {
		o.Address = nil
	}
	body, err := json.Marshal(o)
	if err != nil {
		return err
	}
	topics := []string{"payments", "shipments", "receipts"}
	if mayBeFlawed && s.orders%400 == 0 {
		body = append(body[:len(body)-1], ",}"...)
	} else {
		topics = append(topics, "ledger") // A broken body there would hold another account.
	}
	trace := fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())
	for _, topic := range topics {
		msg := message.NewMessage(watermill.NewUUID(), body)
		msg.Metadata.Set("account", accountOf(o))
		msg.Metadata.Set("tenant", []string{"north", "south", "west"}[o.ID%3])
		msg.Metadata.Set("traceparent", fmt.Sprintf("00-%s-%016x-01", trace, rand.Uint64()))
		if err := s.publisher.Publish(topic, msg); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
