// Package fleet shows every replica of the services on a virtual host, pauses and limits their queues, and keeps a record of
// what operators did. It is the library under "spillway status", "pause", "resume", "limit", "park-probe" and "log".
//
// A service joins with the setting fleet.service. Everything travels through the broker, so a service opens no port.
//
// What a replica reports is returned as it came. Escape its texts for display.
package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"time"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/fleet/transport"
)

const (
	defaultTimeout = 30 * time.Second
	statusWait     = 1500 * time.Millisecond
	orderWait      = 5 * time.Second
)

// Config says which fleet to reach. Only URL is required.
type Config struct {
	// URL is the broker's amqp or amqps URL. No error shows its password.
	URL string
	// TLS, if set, is used for an amqps URL in place of the URL's own TLS parameters.
	TLS *tls.Config
	// Credentials, if set, replaces the URL's login, as preset.WithCredentials does. A token is renewed before it expires.
	Credentials func(ctx context.Context) (user, password string, err error)
	// Prefix is the services' setting fleet.prefix. The default is "spillway.fleet".
	Prefix string
	// Timeout bounds each wait for the broker. The default is 30 seconds.
	Timeout time.Duration
	// Wait is how long a replica has to answer. The default is 1.5 seconds for its status, and 5 for an order.
	Wait time.Duration
	// Warn, if set, is told what a call has gone on without, such as a malformed answer. It is called on that call's goroutine.
	Warn func(error)
}

// Client is an operator's way to a fleet. It is safe for concurrent use.
type Client struct {
	bus  *transport.Bus
	wait time.Duration
	warn func(error)
}

// New returns a Client. It connects when it is first used, and again whenever the connection has been lost.
func New(config Config) (*Client, error) {
	if config.Timeout < 0 || config.Wait < 0 {
		return nil, errors.New("the timeout and the wait must not be negative")
	}
	if !transport.IsPrefix(config.Prefix) {
		return nil, errors.New("the fleet's prefix must " + transport.PrefixRule)
	}
	dial := broker.Config{URI: config.URL, TLS: config.TLS, Credentials: config.Credentials, Timeout: cmp.Or(config.Timeout, defaultTimeout)}
	if _, err := dial.Address(); err != nil {
		return nil, err
	}
	c := &Client{bus: transport.New(dial, config.Prefix), wait: config.Wait, warn: config.Warn}
	if c.warn == nil {
		c.warn = func(error) {}
	}
	return c, nil
}

// Close disconnects from the broker. The error is always nil.
func (c *Client) Close() error {
	c.bus.Close()
	return nil
}
