package broker

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The parser's own errors quote the URL, password and all.
var errBadURL = errors.New("the broker's URL is not of the form amqp[s]://user:password@host:port/vhost " +
	"(characters such as / ? # % in a password must be percent-encoded)")

// Config says how to reach a broker.
type Config struct {
	URI string
	// TLS and AMQP are optional, and are not changed.
	TLS  *tls.Config
	AMQP *amqp.Config
	// Timeout bounds connecting, and each exchange with the broker.
	Timeout time.Duration
}

// Clone returns a copy that is safe from the client, which writes to the
// TLS config that it is given and blanks a password once it has logged in.
func (c Config) Clone() Config {
	var client amqp.Config
	if c.AMQP != nil {
		client = *c.AMQP
	}
	client.TLSClientConfig = cmp.Or(client.TLSClientConfig, c.TLS).Clone()
	client.SASL = slices.Clone(client.SASL)
	for i, mechanism := range client.SASL {
		switch login := mechanism.(type) {
		case *amqp.PlainAuth:
			client.SASL[i] = &amqp.PlainAuth{Username: login.Username, Password: login.Password}
		case *amqp.AMQPlainAuth:
			client.SASL[i] = &amqp.AMQPlainAuth{Username: login.Username, Password: login.Password}
		}
	}
	c.TLS, c.AMQP = nil, &client
	return c
}

// Address says where a broker is, and is safe to print.
type Address struct {
	HostPort, VirtualHost string
}

func (a Address) String() string {
	return fmt.Sprintf("%s (virtual host %q)", a.HostPort, a.VirtualHost)
}

// Address returns where c connects to.
func (c Config) Address() (Address, error) {
	// An unescaped / ? or # in a password can leave a valid URL whose port and path are that password.
	plain, err := url.Parse(c.URI)
	if err != nil || plain.Opaque != "" || strings.Contains(plain.EscapedPath()+plain.Fragment, "@") ||
		(plain.User == nil && strings.Contains(plain.RawQuery, "@")) {
		return Address{}, errBadURL
	}
	uri, err := amqp.ParseURI(c.URI)
	if err != nil {
		return Address{}, errBadURL
	}
	if c.AMQP != nil && c.AMQP.Vhost != "" {
		uri.Vhost = c.AMQP.Vhost
	}
	return Address{HostPort: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)), VirtualHost: uri.Vhost}, nil
}
