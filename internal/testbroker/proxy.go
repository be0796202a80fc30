package testbroker

import (
	"net"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/broker"
)

// Proxy stands between a client and a broker, so that a test can cut, silence or slow the network without touching either.
type Proxy struct {
	// URL reaches the broker through the proxy, and Address is its host and port.
	URL, Address string

	mu             sync.Mutex
	changed        *sync.Cond
	sockets        []net.Conn
	accepted       int
	chunksToCut    int
	down, silent   bool
	bytesPerSecond int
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

	p := &Proxy{URL: address.String(), Address: address.Host}
	p.changed = sync.NewCond(&p.mu)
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
			running.Go(func() { p.forward(client, server) })
			running.Go(func() { p.forward(server, client) })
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
	p.accepted++
	return server, true
}

func (p *Proxy) forward(to, from net.Conn) {
	defer to.Close()
	chunk := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(chunk)
		if bytesPerSecond := p.awaitTraffic(); bytesPerSecond > 0 {
			time.Sleep(time.Duration(n) * time.Second / time.Duration(bytesPerSecond))
		}
		if _, err := to.Write(chunk[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// awaitTraffic blocks while the proxy is silent, and returns its bandwidth limit.
func (p *Proxy) awaitTraffic() (bytesPerSecond int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.silent {
		p.changed.Wait()
	}
	if p.chunksToCut--; p.chunksToCut == 0 {
		p.cut()
	}
	return p.bytesPerSecond
}

func (p *Proxy) change(apply func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	apply()
	p.changed.Broadcast()
}

// Down cuts every connection, and refuses new ones until Up.
func (p *Proxy) Down() {
	p.change(func() {
		p.cut()
		p.down, p.silent = true, false
	})
}

func (p *Proxy) cut() {
	for _, socket := range p.sockets {
		_ = socket.Close()
	}
	p.sockets = nil
}

// CutAfter cuts every connection once, when it has read so many more times from either side. hasCut tells whether it has.
func (p *Proxy) CutAfter(chunks int) (hasCut func() bool) {
	p.change(func() { p.chunksToCut = chunks })
	return func() (cut bool) {
		p.change(func() { cut = p.chunksToCut <= 0 })
		return cut
	}
}

// Silence holds back all traffic until Up, as a network that drops packets does.
// Connections stay open, new ones are accepted, and neither side learns that the other has closed.
func (p *Proxy) Silence() { p.change(func() { p.silent = true }) }

// Up ends Down and Silence. What Silence held back is delivered.
func (p *Proxy) Up() { p.change(func() { p.down, p.silent = false, false }) }

// Limit slows each direction of each connection to at most bytesPerSecond. Zero lifts the limit.
func (p *Proxy) Limit(bytesPerSecond int) { p.change(func() { p.bytesPerSecond = bytesPerSecond }) }

// Accepted returns how many connections the proxy has passed on to the broker.
func (p *Proxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}
