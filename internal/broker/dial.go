package broker

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maxHeadStart is how long one node may be silent before the next is dialled beside it.
const maxHeadStart = time.Second

// dialAny returns a link to the first node that lets it in. The order is random, which spreads processes over the nodes.
func (c Config) dialAny(ctx context.Context, purpose string, login *login) (*Link, error) {
	nodes, err := c.Nodes()
	if err != nil {
		return nil, err
	}
	if len(nodes) == 1 {
		return c.dialNode(ctx, nodes[0], purpose, login)
	}
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	headStart := min(maxHeadStart, c.Timeout/time.Duration(2*len(nodes)))

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		node string
		link *Link
		err  error
	}
	results := make(chan result)
	var winner *Link
	var failures error
	for pending := 0; pending > 0 || len(nodes) > 0; {
		var nextTurn <-chan time.Time
		if len(nodes) > 0 {
			go func(node string) {
				link, err := c.dialNode(ctx, node, purpose, login)
				results <- result{node, link, err}
			}(nodes[0])
			nodes, pending, nextTurn = nodes[1:], pending+1, time.After(headStart)
		}
		select {
		case <-nextTurn:
		case r := <-results:
			pending--
			switch {
			case r.err != nil && failures == nil:
				failures = fmt.Errorf("%s: %w", r.node, r.err)
			case r.err != nil:
				failures = fmt.Errorf("%w; %s: %w", failures, r.node, r.err)
			case winner == nil:
				winner, nodes = r.link, nil
				cancel()
			default:
				r.link.Cut()
			}
		}
	}
	if winner == nil {
		return nil, failures
	}
	return winner, nil
}

func (c Config) dialNode(ctx context.Context, node, purpose string, login *login) (*Link, error) {
	client := c.named(purpose)
	// After the client's own recovery, a late ack would settle a different message.
	client.Recovery = nil
	if login != nil {
		client.SASL = []amqp.Authentication{login.auth()}
	}
	link := &Link{node: node, timeout: c.Timeout, channelLimit: c.Channels, ended: make(chan struct{})}
	link.login.Store(login)
	stopWatching := func() bool { return true }
	client.Dial = func(string, string) (net.Conn, error) {
		conn, err := c.openSocket(ctx, node)
		if err != nil {
			return nil, err
		}
		link.socket = &socket{Conn: conn}
		stopWatching = context.AfterFunc(ctx, link.Cut)
		return link.socket, nil
	}

	var err error
	// The client verifies a certificate against the host of the URL that it is given.
	link.Connection, err = amqp.DialConfig(c.urlOf(node).String(), client)
	// A handshake that was cut looks like a refused login to the client.
	if !stopWatching() {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	go link.watch(link.NotifyBlocked(make(chan amqp.Blocking, 1)))
	return link, nil
}

func (c Config) openSocket(ctx context.Context, node string) (net.Conn, error) {
	if c.AMQP == nil || c.AMQP.Dial == nil {
		return new(net.Dialer).DialContext(ctx, "tcp", node)
	}
	return within(ctx, func() (net.Conn, error) { return c.AMQP.Dial("tcp", node) }, func(late net.Conn) { _ = late.Close() })
}

// within waits until ctx ends for a call that may not heed it. What the call yields after that goes to discard, if that is not nil.
func within[T any](ctx context.Context, call func() (T, error), discard func(T)) (none T, _ error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result)
	abandoned := make(chan struct{})
	go func() {
		value, err := call()
		select {
		case done <- result{value, err}:
		case <-abandoned:
			if err == nil && discard != nil {
				discard(value)
			}
		}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		close(abandoned)
		return none, ctx.Err()
	}
}
