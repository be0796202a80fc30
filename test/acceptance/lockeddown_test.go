package acceptance

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

const password = "s3cret"

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file.json")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

// listenWithTLS returns the lines of rabbitmq.conf for a TLS listener, and a client's config that trusts it.
func listenWithTLS(t *testing.T, port int) ([]string, *tls.Config) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, Subject: pkix.Name{CommonName: "test"}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	keyBytes, err := x509.MarshalECPrivateKey(key)
	require.NoError(t, err)
	certificatePEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})

	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(certificatePEM))
	return []string{
		fmt.Sprintf("listeners.ssl.default = 127.0.0.1:%d", port),
		"ssl_options.verify = verify_none",
		"ssl_options.certfile = " + writeFile(t, certificatePEM),
		"ssl_options.keyfile = " + writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyBytes})),
	}, &tls.Config{RootCAs: roots}
}

func TestALockedDownBroker(t *testing.T) {
	t.Parallel()
	tlsPort := testbroker.FreePort()
	listener, trusting := listenWithTLS(t, tlsPort)
	node := testbroker.Private(t, listener...)
	load := func(t *testing.T, definitions []byte) {
		_, err := node.Ctl("import_definitions", writeFile(t, definitions))
		require.NoError(t, err)
	}

	const ours = `^spillway-test\.`
	grant := func(user, configure, use string) table {
		return table{"user": user, "vhost": "payments", "configure": configure, "write": use, "read": use}
	}
	user := func(name string) table { return table{"name": name, "password": password, "tags": ""} }
	accounts, err := json.Marshal(table{
		"vhosts": []table{{"name": "payments"}},
		"users":  []table{user("prefixed"), user("runner"), user("keyed")},
		"permissions": []table{
			grant("guest", ".*", ".*"), grant("prefixed", ours, ours), grant("runner", "^$", ours),
			grant("keyed", `\.work(\.(keys|replicas|lock|(held|part|extra)\..+))?$`, ours),
		},
	})
	require.NoError(t, err)
	load(t, accounts)
	urlOf := func(user string) string {
		return fmt.Sprintf("amqps://%s:%s@127.0.0.1:%d/payments", user, password, tlsPort)
	}
	testbroker.Eventually(t, "the accounts exist", func() bool {
		connection, err := amqp091.DialTLS(urlOf("runner"), trusting.Clone())
		return err == nil && connection.Close() == nil
	})

	// as returns a fixture that consumes over TLS in a virtual host, and inspects as an administrator.
	as := func(t *testing.T, d driver, user string) *fixture {
		f := newFixture(t, d, testbroker.Connect(t, node.URL()+"payments"))
		f.config.Connection.AmqpURI, f.config.Connection.TLSConfig = urlOf(user), trusting.Clone()
		f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 1, []time.Duration{10 * ms, 0}
		f.settings.Topology.RetryExchange = f.Name("retry")
		return f
	}
	assertRetriedAndParked := func(f *fixture) {
		f.start(fail)
		f.Publish(f.config.Exchange.GenerateName(f.topic), f.queue, order("one"))
		assert.Equal(f.t, int64(2), f.Take(f.errorQueue, 1)[0].Headers["x-retry-count"])
	}

	for _, d := range everyDriver {
		t.Run("a user limited to a prefix/"+d.name, func(t *testing.T) { assertRetriedAndParked(as(t, d, "prefixed")) })
	}

	t.Run("a user who may not configure", func(t *testing.T) {
		f := as(t, spillways, "runner")
		connection := f.config.Connection
		f.useFanout()
		f.config.Connection, f.settings.CrashLimit = connection, 1
		err := f.initialize()
		require.ErrorContains(t, err, f.errorQueue)
		require.ErrorContains(t, err, "topology.declare")

		definitions, err := preset.Definitions(f.config, f.settings, []string{f.topic})
		require.NoError(t, err)
		assert.NotContains(t, string(definitions), password)
		load(t, definitions)
		testbroker.Eventually(t, "the definitions are imported", func() bool {
			f.Publish(f.topic, "", order("probe"))
			return f.Depth(f.queue) > 0
		})
		f.Do(func(channel *amqp091.Channel) error { _, err := channel.QueuePurge(f.queue, false); return err })

		f.settings.Topology.Declare = false
		for _, f.driver = range everyDriver {
			s := f.start(fail)
			f.Publish(f.topic, "", order("one"))
			assert.Equal(t, int64(2), f.Take(f.errorQueue, 1)[0].Headers["x-retry-count"])
			f.finish(s)
		}

		f.config.Connection.AmqpURI, f.settings.Topology.Declare = urlOf("prefixed"), true
		f.driver = spillways
		require.NoError(t, f.initialize())
		assert.Empty(t, f.logged("used as it is"), "the definitions are what the preset would declare")
	})

	t.Run("a user who may configure only what held keys and partitions need", func(t *testing.T) {
		f := as(t, spillways, "keyed")
		b := newBank(f, 10, "ann/0")
		f.partition(3)
		definitions, err := preset.Definitions(f.config, f.settings, []string{f.topic})
		require.NoError(t, err)
		load(t, definitions)
		f.settings.Topology.Declare = false
		testbroker.Eventually(t, "the definitions are imported", func() bool { return f.exists(f.queue) && f.initialize() == nil })
		b.open()
		b.open()
		f.send(history("ann", 0, 5)...)
		f.awaitFollowers("ann", 4)
		f.AwaitDepth(f.errorQueue, 1)
		b.broken.Clear()
		f.replayAll(f.errorQueue)
		b.accounts.await(t, 5)
		f.awaitHeld()
	})

	t.Run("a missing permission is named", func(t *testing.T) {
		f := as(t, spillways, "prefixed")
		f.settings.Topology.RetryExchange = ""
		require.ErrorContains(t, f.initialize(), "amq.default")

		f.settings.DelayedRetry = []time.Duration{0}
		f.start(fail)
		f.send(order("one"))
		assert.ErrorContains(t, f.await(recoverer.Republished, 1)[0].RecoverErr, "amq.default")
	})

	t.Run("a login given in the config survives being used", func(t *testing.T) {
		f := as(t, spillways, "nobody")
		login := &amqp091.PlainAuth{Username: "prefixed", Password: password}
		f.config.Connection.TLSConfig = nil
		f.config.Connection.AmqpConfig = &amqp091.Config{SASL: []amqp091.Authentication{login}, TLSClientConfig: trusting}
		assertRetriedAndParked(f)
		assert.Equal(t, password, login.Password)
		assert.Empty(t, trusting.ServerName)
	})

	t.Run("a refused login names the host and not the password", func(t *testing.T) {
		f := as(t, spillways, "nobody")
		_, err := preset.New(f.config, f.settings, nil)
		require.ErrorContains(t, err, fmt.Sprintf("127.0.0.1:%d", tlsPort))
		assert.NotContains(t, err.Error(), password)
	})

	t.Run("broker-reject follows the policy that the warning names", func(t *testing.T) {
		f := as(t, spillways, "prefixed")
		f.settings.BrokerReject = true
		f.DeclareQueue(f.queue, nil)
		f.start(refuse)

		command := regexp.MustCompile(`policy:rabbitmqctl (.*\}')`).FindStringSubmatch(f.logged("set_policy")[0])[1]
		_, err := node.Ctl(strings.Fields(strings.ReplaceAll(command, "'", ""))...)
		require.NoError(t, err)
		f.send(order("one"))
		assert.Equal(t, "rejected", f.Take(f.deadQueue, 1)[0].Headers["x-first-death-reason"])
	})
}
