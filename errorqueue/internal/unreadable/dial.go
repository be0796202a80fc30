package unreadable

import (
	"crypto/tls"
	"io"
	"net"
	"net/url"
	"strconv"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
)

// Filtered returns a config that reaches the same broker through the filter.
// While pause is locked, its connections read nothing.
//
// The filter has to sit between TLS and the client, which has no hook there.
// So the client is given a plain URL, and TLS is set up as it would have done.
func Filtered(config broker.Config, pause *sync.Mutex) (broker.Config, error) {
	if _, err := config.Address(); err != nil {
		return config, err
	}
	// Address has parsed the URL in both ways.
	uri, _ := amqp.ParseURI(config.URI)
	plain, _ := url.Parse(config.URI)
	plain.Scheme, plain.Host = "amqp", net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))

	dial := func(network, address string) (net.Conn, error) {
		secure, err := tlsConfig(uri, config.TLS)
		if err != nil {
			return nil, err
		}
		socket, err := net.DialTimeout(network, address, config.Timeout)
		if err != nil {
			return nil, err
		}
		stream := socket
		if secure != nil {
			// The handshake is made on the first write, where a timeout can cut it short.
			stream = tls.Client(socket, secure)
		}
		return &conn{Conn: socket, reader: newFilter(stream), writer: stream, pause: pause}, nil
	}
	return broker.Config{
		URI: plain.String(), Credentials: config.Credentials, Timeout: config.Timeout, AMQP: &amqp.Config{Dial: dial, FrameSize: maxFrame},
	}, nil
}

// conn leaves closing and deadlines to the bare socket, because closing TLS can block.
type conn struct {
	net.Conn
	reader io.Reader
	writer io.Writer
	pause  *sync.Mutex
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.reader.Read(p)
	c.pause.Lock()
	defer c.pause.Unlock()
	return n, err
}

func (c *conn) Write(p []byte) (int, error) { return c.writer.Write(p) }

// tlsConfig returns nil for a URL without TLS. The files are read for each connection, as they may have been renewed.
func tlsConfig(uri amqp.URI, given *tls.Config) (config *tls.Config, err error) {
	if uri.Scheme != "amqps" {
		return nil, nil
	}
	if config = given.Clone(); config == nil {
		if config, err = broker.Certificates(uri); err != nil {
			return nil, err
		}
		config.ServerName = uri.ServerName
	}
	if config.ServerName == "" {
		config.ServerName = uri.Host
	}
	return config, nil
}
