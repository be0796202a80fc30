package broker_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/testbroker"
)

func TestAServerThatNeverAnswersIsGivenUpOn(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()

	_, err = connect(t, "amqp://"+silent.Addr().String(), 50*time.Millisecond).Link(t.Context())

	require.ErrorContains(t, err, silent.Addr().String())
	assert.ErrorContains(t, err, "deadline exceeded")
}

func TestAMalformedURLNeverShowsItsPassword(t *testing.T) {
	t.Parallel()
	for _, url := range []string{
		"amqp://user:s3cret%zz@127.0.0.1/",
		"amqp://user:s3cret/x@127.0.0.1/",
		"amqp://user:123/s3cret@127.0.0.1/",
		"amqp://user:123?s3cret@127.0.0.1/",
		"amqp://user:123#s3cret@127.0.0.1/",
		"amqp://user:a@s3cret/x@127.0.0.1/",
		"amqp://user:s3cret x@127.0.0.1/",
		"amqp:user:s3cret@127.0.0.1",
		"user:s3cret@127.0.0.1",
	} {
		_, err := broker.Config{URI: url}.Address()
		require.ErrorContains(t, err, "percent-encoded", url)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestAMalformedAddressIsRefusedAndNotShown(t *testing.T) {
	t.Parallel()
	for _, address := range []string{"", ":5672", "amqp://user:s3cret@host", "user:s3cret@host", "host:s3cret", "host:0", "host:70000", "a,b", "a b", "::1"} {
		_, err := broker.Config{URI: "amqp://", Addresses: []string{"good", address}}.Address()
		require.EqualError(t, err, "address 2 is not of the form host or host:port", address)
	}
	address, err := broker.Config{URI: "amqps://unused/shop", Addresses: []string{"a", "b:1", "[::1]"}}.Address()
	require.NoError(t, err)
	assert.Equal(t, broker.Address{HostPort: "a:5671,b:1,[::1]:5671", VirtualHost: "shop"}, address)
}

func TestCallersOfASilentBrokerShareOneDialAndLeaveWithTheirContexts(t *testing.T) {
	t.Parallel()
	proxy := testbroker.NewProxy(t, testbroker.Shared(t).URL)
	proxy.Silence()
	connection := connect(t, proxy.URL, time.Hour)

	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			_, err := connection.Link(ctx)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		})
	}
	callers.Wait()
	proxy.Up()

	_, err := connection.Link(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 1, proxy.Accepted())
}

func TestDoEndsWithItsContextAndLeavesTheLinkToOthers(t *testing.T) {
	t.Parallel()
	proxy := testbroker.NewProxy(t, testbroker.Shared(t).URL)
	connection := connect(t, proxy.URL, time.Hour)
	ctx, cancel := context.WithCancel(t.Context())
	opened := make(chan *amqp.Channel, 1)

	err := connection.Do(ctx, func(channel *amqp.Channel) error {
		proxy.Silence()
		opened <- channel
		cancel()
		return channel.Qos(1, 0, false)
	})
	require.ErrorIs(t, err, context.Canceled)

	proxy.Up()
	testbroker.Eventually(t, "the abandoned channel is closed", (<-opened).IsClosed)
	require.NoError(t, connection.Do(t.Context(), func(channel *amqp.Channel) error { return channel.Qos(1, 0, false) }))
	assert.Equal(t, 1, proxy.Accepted())
}

func TestCloseFreesEveryWaitOnASilentNetwork(t *testing.T) {
	t.Parallel()
	proxy := testbroker.NewProxy(t, testbroker.Shared(t).URL)
	linked, dialling := connect(t, proxy.URL, time.Hour), connect(t, proxy.URL, time.Hour)
	_, err := linked.Link(t.Context())
	require.NoError(t, err)
	proxy.Silence()

	for _, connection := range []*broker.Connection{linked, dialling} {
		done := make(chan error)
		go func() {
			done <- connection.Do(context.WithoutCancel(t.Context()), func(*amqp.Channel) error { return nil })
		}()
		confirmed := broker.NewPublisher(connection).Send(t.Context(), broker.Target{}, amqp.Publishing{})

		connection.Close()

		require.Error(t, testbroker.Receive(t, done))
		require.ErrorIs(t, confirmed(), broker.ErrClosed)
	}
}

func TestAConnectionThatIsKeptOpenKnowsItsHealthWithoutBeingUsed(t *testing.T) {
	t.Parallel()
	proxy := testbroker.NewProxy(t, testbroker.Shared(t).URL)
	connection := connect(t, proxy.URL, testbroker.Patience)
	connection.KeepOpen(backoff.Exponential{Initial: 10 * time.Millisecond, Multiplier: 1, Max: time.Second})
	testbroker.Eventually(t, "it has dialled", func() bool { return proxy.Accepted() == 1 })

	proxy.Down()
	testbroker.Eventually(t, "it is unhealthy", func() bool { return errors.Is(connection.Health(), broker.ErrUnreachable) })
	proxy.Up()
	testbroker.Eventually(t, "it is healthy", func() bool { return connection.Health() == nil })
}

// dialers are the two ways in which a Config is used. Each call of dial is one new connection, closed again.
var dialers = map[string]func(broker.Config) (dial func() error){
	"a Connection": func(config broker.Config) func() error {
		return func() error {
			connection := broker.NewConnection(config, "test")
			defer connection.Close()
			_, err := connection.Link(context.Background())
			return err
		}
	},
	"a client that dials by itself": func(config broker.Config) func() error {
		uri, client, configErr := config.ForClient("test")
		return func() error {
			if configErr != nil {
				return configErr
			}
			connection, err := amqp.DialConfig(uri, *client)
			if err != nil {
				return err
			}
			return connection.Close()
		}
	},
}

func TestDialling(t *testing.T) {
	t.Parallel()
	brokerURL := testbroker.Shared(t).URL
	for name, dialer := range dialers {
		t.Run(name+" skips dead and silent nodes", func(t *testing.T) {
			t.Parallel()
			dead, silent, live := testbroker.NewProxy(t, brokerURL), testbroker.NewProxy(t, brokerURL), testbroker.NewProxy(t, brokerURL)
			dead.Down()
			silent.Silence()
			dial := dialer(broker.Config{URI: dead.URL, Addresses: []string{dead.Address, silent.Address, live.Address}, Timeout: testbroker.Patience})

			var dialling sync.WaitGroup
			for range 8 {
				dialling.Go(func() { assert.NoError(t, dial()) })
			}
			dialling.Wait()

			silent.Down()
			live.Down()
			err := dial()
			for _, node := range []*testbroker.Proxy{dead, silent, live} {
				assert.ErrorContains(t, err, node.Address+": ")
			}
		})

		t.Run(name+" spreads over the nodes", func(t *testing.T) {
			t.Parallel()
			a, b := testbroker.NewProxy(t, brokerURL), testbroker.NewProxy(t, brokerURL)
			dial := dialer(broker.Config{URI: brokerURL, Addresses: []string{a.Address, b.Address}, Timeout: testbroker.Patience})

			testbroker.Eventually(t, "both nodes have been used", func() bool {
				require.NoError(t, dial())
				return a.Accepted() > 0 && b.Accepted() > 0
			})
		})

		t.Run(name+" asks for credentials each time", func(t *testing.T) {
			t.Parallel()
			parsed, err := url.Parse(brokerURL)
			require.NoError(t, err)
			login, errSealed := parsed.User, errors.New("the vault is sealed")
			parsed.User = url.UserPassword("nobody", "outdated")
			var calls atomic.Int32
			dial := dialer(broker.Config{URI: parsed.String(), Timeout: testbroker.Patience, Credentials: func(context.Context) (string, string, error) {
				if calls.Add(1) == 2 {
					return "", "", errSealed
				}
				password, _ := login.Password()
				return login.Username(), password, nil
			}})

			require.NoError(t, dial())
			require.ErrorIs(t, dial(), errSealed)
			require.NoError(t, dial())
			assert.EqualValues(t, 3, calls.Load())
		})

		t.Run(name+" uses a login from the client's config more than once", func(t *testing.T) {
			t.Parallel()
			uri, err := amqp.ParseURI(brokerURL)
			require.NoError(t, err)
			client := &amqp.Config{SASL: []amqp.Authentication{uri.PlainAuth()}}
			dial := dialer(broker.Config{URI: brokerURL, AMQP: client, Timeout: testbroker.Patience})

			require.NoError(t, dial())
			assert.NoError(t, dial())
		})

		t.Run(name+" gives up on a credentials function that hangs", func(t *testing.T) {
			t.Parallel()
			dial := dialer(broker.Config{URI: brokerURL, Timeout: 50 * time.Millisecond, Credentials: func(context.Context) (string, string, error) {
				<-t.Context().Done()
				return "", "", nil
			}})

			assert.ErrorContains(t, dial(), "no credentials: context deadline exceeded")
		})

		t.Run(name+" verifies each node's own host name", func(t *testing.T) {
			t.Parallel()
			port, trusting := tlsFront(t, brokerURL, "localhost")
			parsed, err := url.Parse(brokerURL)
			require.NoError(t, err)
			dial := func(uriHost, node string) error {
				parsed.Scheme, parsed.Host = "amqps", fmt.Sprintf("%s:%d", uriHost, port)
				return dialer(broker.Config{URI: parsed.String(), TLS: trusting, Addresses: []string{node}, Timeout: testbroker.Patience})()
			}

			require.NoError(t, dial("127.0.0.1", "localhost"))
			assert.ErrorContains(t, dial("localhost", "127.0.0.1"), "certificate")
		})
	}
}

func TestAConnectionIsNamedForItsServiceAndPurpose(t *testing.T) {
	t.Parallel()
	brokerURL := testbroker.Shared(t).URL
	for want, client := range map[string]*amqp.Config{
		"broker.test: parking": nil,
		"billing: parking":     {Properties: amqp.Table{"connection_name": "billing"}},
	} {
		config := broker.Config{URI: brokerURL, AMQP: client, Timeout: testbroker.Patience}
		connection := broker.NewConnection(config, "parking")
		link, err := connection.Link(t.Context())
		require.NoError(t, err)
		connection.Close()
		_, theirs, err := config.ForClient("parking")
		require.NoError(t, err)

		assert.Equal(t, want, link.Config.Properties["connection_name"])
		assert.Equal(t, want, theirs.Properties["connection_name"])
	}
}
