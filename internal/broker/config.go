package broker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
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
	// Addresses are the nodes of a cluster, as host or host:port, in place of the URI's host.
	Addresses []string
	// Credentials, if set, replaces any other login. It is called for each dial, before a token expires, and after a refusal.
	Credentials func(ctx context.Context) (user, password string, err error)
	// Timeout bounds connecting, and each exchange with the broker.
	Timeout time.Duration
	// Channels is optional, and is shared by the connections of one service.
	Channels *ChannelLimit
	// Lazy lets [Connection.Start] succeed while the broker is down.
	Lazy bool
}

// Clone returns a copy that is safe from the client, which writes to the TLS config that it is given.
func (c Config) Clone() Config {
	var client amqp.Config
	if c.AMQP != nil {
		client = *c.AMQP
	}
	client.TLSClientConfig = cmp.Or(client.TLSClientConfig, c.TLS).Clone()
	c.TLS, c.AMQP, c.Addresses = nil, &client, slices.Clone(c.Addresses)
	return c
}

// Address says where a broker is, and is safe to print.
type Address struct {
	// HostPort lists the nodes of a cluster with commas between them.
	HostPort    string
	VirtualHost string
}

func (a Address) String() string {
	return fmt.Sprintf("%s (virtual host %q)", a.HostPort, a.VirtualHost)
}

// Address returns where c connects to.
func (c Config) Address() (Address, error) {
	uri, err := c.parseURI()
	if err != nil {
		return Address{}, err
	}
	nodes, err := c.Nodes()
	if err != nil {
		return Address{}, err
	}
	if c.AMQP != nil && c.AMQP.Vhost != "" {
		uri.Vhost = c.AMQP.Vhost
	}
	return Address{HostPort: strings.Join(nodes, ","), VirtualHost: uri.Vhost}, nil
}

func (c Config) parseURI() (amqp.URI, error) {
	// An unescaped / ? or # in a password can leave a valid URL whose port and path are that password.
	plain, err := url.Parse(c.URI)
	if err != nil || plain.Opaque != "" || strings.Contains(plain.EscapedPath()+plain.Fragment, "@") ||
		(plain.User == nil && strings.Contains(plain.RawQuery, "@")) {
		return amqp.URI{}, errBadURL
	}
	uri, err := amqp.ParseURI(c.URI)
	if err != nil {
		return amqp.URI{}, errBadURL
	}
	return uri, nil
}

// Nodes returns the host:port of each node. An address with no port has the URI's.
func (c Config) Nodes() ([]string, error) {
	uri, err := c.parseURI()
	if err != nil {
		return nil, err
	}
	if len(c.Addresses) == 0 {
		return []string{net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))}, nil
	}
	nodes := make([]string, len(c.Addresses))
	for i, address := range c.Addresses {
		host, port, ok := SplitAddress(address)
		if !ok {
			// Not quoted: it may be a whole URL, with its password.
			return nil, fmt.Errorf("address %d is not of the form host or host:port", i+1)
		}
		nodes[i] = net.JoinHostPort(host, cmp.Or(port, strconv.Itoa(uri.Port)))
	}
	return nodes, nil
}

// SplitAddress splits one of [Config.Addresses], and reports whether it is valid. The port may be empty.
func SplitAddress(address string) (host, port string, ok bool) {
	parsed, err := url.Parse("amqp://" + address)
	if err != nil || parsed.Host != address || parsed.Hostname() == "" || strings.Contains(address, ",") {
		return "", "", false
	}
	host, port = parsed.Hostname(), parsed.Port()
	number, err := strconv.ParseUint(cmp.Or(port, "5672"), 10, 16)
	unbracketedIPv6 := strings.Contains(host, ":") && !strings.HasPrefix(address, "[")
	return host, port, err == nil && number > 0 && !unbracketedIPv6
}

// urlOf returns the URI with a node as its host. The URI must be valid.
func (c Config) urlOf(node string) *url.URL {
	parsed, _ := url.Parse(c.URI)
	parsed.Host = node
	return parsed
}

// named returns a copy of the client's config under which the management tools show "service: purpose".
func (c Config) named(purpose string) amqp.Config {
	client := *c.Clone().AMQP
	properties := amqp.NewConnectionProperties()
	maps.Copy(properties, client.Properties)
	service, _ := properties["connection_name"].(string)
	properties.SetClientConnectionName(cmp.Or(service, executableName()) + ": " + purpose)
	client.Properties = properties
	return client
}

func executableName() string {
	path, _ := os.Executable()
	return filepath.Base(path)
}
