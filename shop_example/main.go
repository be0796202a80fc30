// This program runs a small shop through a bad day, tells what happens, and then checks its books.
// It needs a RabbitMQ at AMQP_URL; "make shop" provides one.
//
// Start with shop.go, which is what a service would have. With -listen the shop stays open, and serves its metrics and the console:
//
//	make shop SHOPFLAGS="-listen 127.0.0.1:8426"
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"
)

func main() {
	listen := flag.String("listen", "", "stay open until Ctrl-C, and serve the metrics and the console on this `address`")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, cmp.Or(os.Getenv("AMQP_URL"), "amqp://guest:guest@localhost:5672/"), *listen, os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, uri, listen string, out io.Writer) (err error) {
	// This run has a database and queues of its own, so that it touches nobody else's messages.
	dir, err := os.MkdirTemp("", "shop")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	s := newShop(uri, "shop-"+watermill.NewShortUUID()[:6], newNarrator(out))

	if err := s.openBooks(ctx, dir); err != nil {
		return err
	}
	defer s.db.Close()

	err = s.serve(ctx, func(ctx context.Context) error {
		day, cancel := context.WithTimeout(ctx, 2*time.Minute)
		defer cancel()
		if err := s.haveABadDay(day); err != nil {
			return err
		}
		if err := s.checkBooks(day); err != nil || listen == "" {
			return err
		}
		return s.serveHTTP(ctx, listen)
	})
	return cmp.Or(err, s.deleteQueues()) // After any other error, this one would only repeat it.
}

func (s *shop) deleteQueues() error {
	connection, err := amqp.Dial(s.uri)
	if err != nil {
		return err
	}
	defer connection.Close()
	channel, err := connection.Channel()
	for _, queue := range []string{s.orders, s.receipts, s.settings.Topology.Error.Queue, s.settings.Topology.DeadLetter.Queue} {
		if err == nil {
			_, err = channel.QueueDelete(queue, false, false, false)
		}
	}
	return err
}
