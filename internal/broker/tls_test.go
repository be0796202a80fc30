package broker_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/broker"
)

// tlsFront ends TLS on loopback in front of a broker, with a certificate for one host name.
func tlsFront(t *testing.T, brokerURL, hostName string) (port int, trusting *tls.Config) {
	upstream, err := broker.Config{URI: brokerURL}.Address()
	require.NoError(t, err)
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{hostName}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	certificate, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	trusting = &tls.Config{RootCAs: x509.NewCertPool()}
	trusting.RootCAs.AddCert(certificate)

	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}})
	require.NoError(t, err)
	var running sync.WaitGroup
	forward := func(to, from net.Conn) {
		running.Go(func() {
			_, _ = io.Copy(to, from)
			_ = to.Close()
		})
	}
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", upstream.HostPort)
			if err != nil {
				_ = client.Close()
				continue
			}
			forward(client, server)
			forward(server, client)
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return listener.Addr().(*net.TCPAddr).Port, trusting
}
