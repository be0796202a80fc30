package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/spillway/spillway/console"
)

// serveHTTP serves the metrics and the console until ctx ends.
func (s *shop) serveHTTP(ctx context.Context, address string) error {
	// A service would ask its own login. Here, whoever has the link may do anything.
	secret := rand.Text()
	failures, err := console.New(console.Config{
		URL: s.uri, Settings: &s.settings,
		Authorize: func(r *http.Request, _ console.Action) bool {
			return subtle.ConstantTimeCompare([]byte(r.PathValue("secret")), []byte(secret)) == 1
		},
	})
	if err != nil {
		return err
	}
	defer failures.Close()

	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{}))
	mux.Handle("/console/{secret}/", failures)

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	at := *listener.Addr().(*net.TCPAddr)
	if at.IP.IsUnspecified() {
		at.IP = net.IPv4(127, 0, 0, 1)
	}
	s.heading("The shop stays open until Ctrl-C. Try mending eve-1 in the console, and replaying it.")
	s.say("metrics", "http://%s/metrics", &at)
	s.say("console", "http://%s/console/%s/", &at, secret)

	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
