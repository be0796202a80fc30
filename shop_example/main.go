// This program takes three replicas of a shop through a bad day, tells what happens, and then checks the books.
// It needs a RabbitMQ at AMQP_URL; "make shop" provides one.
//
// The service to copy from is in the folder shop. The files here only drive it; start with day.go.
// With -listen the shop stays open, and serves its orders, its metrics and the console:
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
)

func main() {
	listen := flag.String("listen", "", "stay open until Ctrl-C, and serve the shop and the console on this `address`")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, cmp.Or(os.Getenv("AMQP_URL"), "amqp://guest:guest@localhost:5672/"), *listen, os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url, listen string, out io.Writer) (err error) {
	// This run has a database and queues of its own, so that it touches nobody else's messages.
	dir, err := os.MkdirTemp("", "shop")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	d, err := newDay(ctx, url, "shop-"+watermill.NewShortUUID()[:6], dir, out)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.close()) }()

	script, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if err := d.play(script); err != nil || listen == "" {
		return err
	}
	return d.stayOpen(ctx, listen)
}
