// Command consoledemo shows the console on a throwaway broker, after an incident in a shop whose consumers are still running.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/console"
	"github.com/spillway/spillway/internal/testbroker"
)

const tour = `
The incident is over, and the shop's three replicas are still running. Things to try:
  - Replay the payments that the bank refused. It is back, so they succeed, and this terminal says so.
  - Replay those in an unknown currency. They fail again, and show their history. Edit one to "EUR".
  - Correct one of the broken bodies in dlx_queue.
  - Find the ledger's held key, and replay the message that holds it. Those behind it follow, in order.
  - On the Fleet page, pause a queue, and resume it.

  %s

To try the command on the same broker, in another terminal:
  export AMQP_URL=amqp://127.0.0.1:%d/
  go run ./cmd/spillway stats
  go run ./cmd/spillway status
  go run ./cmd/spillway keys ledger
  go run ./cmd/spillway doctor --management-url %s

Stop it with Ctrl-C.
`

func main() {
	listen := flag.String("listen", "127.0.0.1:0", "the address to serve on")
	length := flag.Duration("incident", 24*time.Second, "how long the incident lasts")
	flag.Parse()
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *listen, *length)
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func run(ctx context.Context, listen string, length time.Duration) error {
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	defer listener.Close()

	log.Print("Starting a throwaway RabbitMQ.")
	nodes, err := testbroker.StartClusterWithPlugins(1, []string{testbroker.Management})
	if err != nil {
		return err
	}
	node := nodes[0]
	defer node.Remove()

	// An operator's well-meant policy gives the doctor something to find.
	if output, err := node.Ctl("set_policy", "tidy-up", "^dlx_queue$", `{"message-ttl": 604800000}`); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	s, err := openShop(ctx, node.URL())
	if err != nil {
		return err
	}
	defer s.close()
	log.Printf("A shop is taking orders, and its next %s will go badly.", length)
	if err := s.haveIncident(ctx, length); err != nil {
		return err
	}

	handler, err := console.New(console.Config{
		URL: node.URL(), ManagementURL: node.ManagementURL(), Settings: &s.settings,
		Authorize: func(*http.Request, console.Action) bool { return true },
		User:      func(*http.Request) string { return "demo" },
	})
	if err != nil {
		return err
	}
	defer handler.Close()
	prefix := "/" + rand.Text() + "/"
	mux := http.NewServeMux()
	mux.Handle(prefix, handler)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	fmt.Printf(tour, "http://"+listener.Addr().String()+prefix, node.Port, node.ManagementURL())

	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { _ = server.Close() })
	group.Go(func() error { return s.carryOn(ctx) })
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return group.Wait()
}
