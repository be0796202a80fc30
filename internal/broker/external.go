package broker

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// ForClient returns the arguments of [amqp.DialConfig] for code that dials by itself, as Watermill's subscriber does.
// Its connections then have c's addresses, credentials and timeout, and a name. The result can be used
// for any number of dials, also at once. It holds the TLS config, so Watermill's own TLSConfig must be nil.
func (c Config) ForClient(purpose string) (uri string, _ *amqp.Config, _ error) {
	c = c.Clone()
	nodes, err := c.Nodes()
	if err != nil {
		return "", nil, err
	}
	dialer := &externalDialer{config: c, purpose: purpose, handshaking: make(chan struct{}, 1)}
	client := c.named(purpose)
	client.Dial = dialer.dial
	if c.Credentials != nil {
		client.SASL = []amqp.Authentication{dialer}
	}
	if len(c.Addresses) == 0 {
		return c.URI, &client, nil
	}
	// The client would verify every node's certificate against one host name, so the dialer does the TLS.
	plain := c.urlOf(nodes[0])
	plain.Scheme = "amqp"
	return plain.String(), &client, nil
}

// externalDialer is the Dial function and the SASL mechanism of a config that ForClient returns.
type externalDialer struct {
	config  Config
	purpose string

	// handshaking admits one handshake at a time, because each writes to the config's map of properties.
	handshaking chan struct{}
	// login belongs to that handshake.
	login *login
}

func (d *externalDialer) Mechanism() string { return d.login.auth().Mechanism() }
func (d *externalDialer) Response() string  { return d.login.auth().Response() }

// String and GoString keep the password out of a printed config.
func (d *externalDialer) String() string   { return "credentials from a function" }
func (d *externalDialer) GoString() string { return d.String() }

func (d *externalDialer) dial(_, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), d.config.Timeout)
	defer cancel()
	login, err := d.config.login(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := d.connect(ctx, address, login)
	if err != nil {
		return nil, err
	}
	select {
	case d.handshaking <- struct{}{}:
	case <-ctx.Done():
		_ = conn.Close()
		return nil, ctx.Err()
	}
	d.login = login
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline)
	return &handshakeConn{Conn: conn, login: login, finished: sync.OnceFunc(func() { <-d.handshaking })}, nil
}

func (d *externalDialer) connect(ctx context.Context, address string, login *login) (net.Conn, error) {
	if len(d.config.Addresses) == 0 {
		return d.config.openSocket(ctx, address)
	}
	// Only a whole handshake shows that a node works, and the client wants to do its own.
	probe, err := d.config.dialAny(ctx, d.purpose+" (probe)", login)
	if err != nil {
		return nil, err
	}
	probe.hangUp()
	conn, err := d.config.openSocket(ctx, probe.node)
	if err == nil && probe.ConnectionState().HandshakeComplete {
		conn = tls.Client(conn, probe.Config.TLSClientConfig)
	}
	return conn, err
}

// handshakeConn notices the end of the client's handshake: it clears the deadline after a success, and closes after a failure.
type handshakeConn struct {
	net.Conn
	login    *login
	finished func()
}

// HasExpiredToken reports whether a socket from the Dial function of [Config.ForClient] was logged in with a token that has expired.
// Only the client could renew it, and the broker refuses each new consumer on that connection.
func HasExpiredToken(socket net.Conn) bool {
	conn, ok := socket.(*handshakeConn)
	return ok && conn.login.hasExpired()
}

func (c *handshakeConn) SetDeadline(deadline time.Time) error {
	c.finished()
	return c.Conn.SetDeadline(deadline)
}

func (c *handshakeConn) Close() error {
	c.finished()
	return c.Conn.Close()
}
