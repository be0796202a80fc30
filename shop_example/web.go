package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/spillway/spillway/console"
)

// stayOpen leaves a key held, and serves the console and one of the replicas until ctx ends.
func (d *day) stayOpen(ctx context.Context, address string) error {
	d.out.Printf("\nThe shop stays open until Ctrl-C. Eve has mistyped her token too: correct it to %s in the console.", goodToken)
	if err := cmp.Or(d.buy(ctx, "eve", mistypedToken), d.buy(ctx, "eve", goodToken), d.awaitHeld(ctx, 2)); err != nil {
		return err
	}

	// A service would ask its own login. Here, whoever has the link may do anything.
	secret := rand.Text()
	failures, err := console.New(console.Config{
		URL: d.config.BrokerURL, Settings: &d.config.Settings,
		Authorize: func(r *http.Request, _ console.Action) bool {
			return subtle.ConstantTimeCompare([]byte(r.PathValue("secret")), []byte(secret)) == 1
		},
	})
	if err != nil {
		return err
	}
	defer failures.Close()

	replica, err := url.Parse(d.replicas[0].url)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/", httputil.NewSingleHostReverseProxy(replica))
	mux.Handle("/console/{secret}/", failures)

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	at := *listener.Addr().(*net.TCPAddr)
	if at.IP.IsUnspecified() {
		at.IP = net.IPv4(127, 0, 0, 1)
	}
	d.say("order", `curl http://%s/orders -d '{"id": "zoe-1", "customer": "zoe", "cents": 500, "seconds_to_pay": 60}'`, &at)
	d.say("metrics", "http://%s/metrics", &at)
	d.say("console", "http://%s/console/%s/", &at, secret)

	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
