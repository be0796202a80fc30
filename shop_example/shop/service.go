// Package shop is one replica of a service, to copy from. It takes orders over HTTP (orders.go), and books them in a ledger (ledger.go).
package shop

import (
	"context"
	_ "embed" // for the schema
	"net"
	"net/http"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/metrics"
	"github.com/spillway/spillway/outbox"
	"github.com/spillway/spillway/preset"
)

// Schema creates the shop's own tables. The inbox and the outbox create theirs.
//
//go:embed schema.sql
var Schema string

type service struct {
	Config
	box *outbox.Outbox
}

// Run serves until ctx ends, and returns when the requests and messages in hand are finished.
func Run(ctx context.Context, config Config, listener net.Listener) error {
	registry := prometheus.NewRegistry()
	withMetrics, err := metrics.NewOption(registry)
	if err != nil {
		return err
	}
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(config.BrokerURL), config.Settings, config.Logger, withMetrics)
	if err != nil {
		return err
	}
	defer rabbit.Close() // with its subscriber and its publisher
	subscriber, err := rabbit.NewSubscriber()
	if err != nil {
		return err
	}
	publisher, err := rabbit.NewPublisher()
	if err != nil {
		return err
	}

	box, err := outbox.New(ctx, config.DB, outbox.Config{Dialect: outbox.SQLite, OrderBy: customerKey})
	if err != nil {
		return err
	}
	if err := metrics.RegisterOutbox(registry, box); err != nil {
		return err
	}
	once, err := inbox.New(ctx, config.DB, inbox.Config{Dialect: inbox.SQLite, Logger: config.Logger})
	if err != nil {
		return err
	}
	defer once.Close()
	s := &service{Config: config, box: box}

	router := message.NewDefaultRouter(config.Logger)
	router.AddMiddleware(rabbit.Middleware, once.Middleware)
	router.AddConsumerHandler("book", config.LedgerQueue, subscriber, s.book)
	router.AddConsumerHandler("cancel-unpaid", config.DeadlineQueue, subscriber, s.cancelUnpaid)

	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders", s.placeOrder)
	mux.HandleFunc("POST /orders/{id}/payment", s.payOrder)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		if err := rabbit.Health(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return router.Run(ctx) })
	select {
	case <-router.Running(): // The queues exist now, so the relay's messages have somewhere to go.
		group.Go(func() error { return box.Relay(ctx, publisher) })
		group.Go(func() error { return serveHTTP(ctx, listener, mux) })
	case <-ctx.Done():
	}
	return group.Wait()
}

func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: http.MaxBytesHandler(handler, 64<<10), ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		return server.Shutdown(grace)
	}
}
