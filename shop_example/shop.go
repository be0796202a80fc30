package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/metrics"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

type order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Cents    int    `json:"cents"`
}

// shop charges each order that comes in, and then mails a receipt.
type shop struct {
	*narrator
	uri              string
	orders, receipts string
	settings         preset.Settings

	bank      *bank
	db        *sql.DB
	registry  *prometheus.Registry
	publisher message.Publisher
	// placed holds each customer's good orders, oldest first, to check the books against.
	placed map[string][]order
}

func newShop(uri, name string, narrator *narrator) *shop {
	settings := preset.DefaultSettings()
	// A customer's orders are charged in turn, and one that waits for a retry holds up no other customer.
	settings.OrderBy, settings.Concurrency = "customer", 4
	// Everything that fails is parked in one queue.
	settings.PoisonRecoverer = preset.Republish
	settings.Topology.Error.RoutingKey, settings.Topology.Error.Queue = name, name+".error.queue"
	settings.Topology.DeadLetter.RoutingKey, settings.Topology.DeadLetter.Queue = name, name+".dlx_queue"
	// A real shop would be more patient.
	settings.Retry.InitialInterval, settings.Outage.ProbeInterval = 500*time.Millisecond, 200*time.Millisecond

	return &shop{
		narrator: narrator, uri: uri, orders: name + ".orders", receipts: name + ".receipts", settings: settings,
		bank: newBank(narrator), registry: prometheus.NewRegistry(), placed: map[string][]order{},
	}
}

// charge runs in the inbox's transaction, so its row and its receipt are recorded once, or not at all.
func (s *shop) charge(msg *message.Message) ([]*message.Message, error) {
	var o order
	if err := middleware.DecodeJSON(msg, &o); err != nil {
		return nil, err // permanent, so it is not retried
	}

	// The transaction does not cover the bank, which gets the order's ID as an idempotency key.
	switch err := s.bank.charge(o.ID, o.Customer, o.Cents); {
	case errors.Is(err, errBankDown):
		return nil, middleware.Unavailable(err) // pauses the handler, and costs no attempt
	case errors.Is(err, errCardExpired):
		return nil, middleware.Permanent(err)
	case err != nil:
		return nil, err
	}

	ctx := msg.Context()
	if _, err := inbox.Tx(ctx).ExecContext(ctx, "INSERT INTO charges VALUES (?, ?, ?)", o.ID, o.Customer, o.Cents); err != nil {
		return nil, err
	}
	return []*message.Message{message.NewMessage(watermill.NewUUID(), msg.Payload)}, nil
}

func (s *shop) mail(msg *message.Message) error {
	var o order
	if err := middleware.DecodeJSON(msg, &o); err != nil {
		return err
	}
	_, err := inbox.Tx(msg.Context()).ExecContext(msg.Context(), "INSERT INTO receipts VALUES (?)", o.ID)
	return err
}

// serve keeps the shop's handlers running for as long as day does.
func (s *shop) serve(ctx context.Context, day func(context.Context) error) error {
	countOutcomes, err := metrics.NewObserver(s.registry)
	if err != nil {
		return err
	}
	countPublishes, err := metrics.NewPublishObserver(s.registry)
	if err != nil {
		return err
	}
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(s.uri), s.settings, nil,
		preset.WithObserver(countOutcomes), preset.WithPublishObserver(countPublishes), preset.WithObserver(s.observe))
	if err != nil {
		return err
	}
	defer rabbit.Close() // with its subscriber and its publisher

	subscriber, err := rabbit.NewSubscriber()
	if err != nil {
		return err
	}
	if s.publisher, err = rabbit.NewPublisher(); err != nil {
		return err
	}
	once, err := inbox.New(ctx, s.db, inbox.Config{Dialect: inbox.SQLite})
	if err != nil {
		return err
	}
	defer once.Close()

	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(rabbit.Middleware, once.Middleware)
	router.AddHandler("charge", s.orders, subscriber, s.receipts, s.publisher, s.charge)
	router.AddConsumerHandler("mail", s.receipts, subscriber, s.mail)

	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(ctx) }()
	select {
	case <-router.Running():
		return errors.Join(day(ctx), router.Close(), <-stopped)
	case err := <-stopped:
		return err
	}
}
