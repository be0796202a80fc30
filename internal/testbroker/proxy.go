package testbroker

import (
	"io"
	"net"
	"net/url"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/broker"
)

// Proxy stands between a client and a broker, so that a test can cut the one off without touching the other.
type Proxy struct {
	// URL reaches the broker through the proxy.
	URL string

	mu      sync.Mutex
	sockets []net.Conn
	down    bool
}

// NewProxy starts a Proxy on loopback for the broker at brokerURL.
func NewProxy(t testing.TB, brokerURL string) *Proxy {
	t.Helper()
	upstream, err := broker.Config{URI: brokerURL}.Address()
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address, err := url.Parse(brokerURL)
	require.NoError(t, err)
	address.Host = listener.Addr().String()

	p := &Proxy{URL: address.String()}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, ok := p.connect(client, upstream.HostPort)
			if !ok {
				_ = client.Close()
				continue
			}
			running.Go(func() { forward(client, server) })
			running.Go(func() { forward(server, client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.Down()
		running.Wait()
	})
	return p
}

func (p *Proxy) connect(client net.Conn, upstream string) (net.Conn, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.down {
		return nil, false
	}
	server, err := net.Dial("tcp", upstream)
	if err != nil {
		return nil, false
	}
	p.sockets = append(p.sockets, client, server)
	return server, true
}

func forward(to, from net.Conn) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}

// Down cuts every connection, and refuses new ones until Up.
func (p *Proxy) Down() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = true
	for _, socket := range p.sockets {
		_ = socket.Close()
	}
	p.sockets = nil
}

// Up lets new connections through again.
func (p *Proxy) Up() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = false
}
