package outbox_test

import (
	"net/url"
	"testing"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/test/testdb"
)

func TestLazyConnectStartsWithoutTheBrokerAndCatchesUp(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testbroker.Proxy){"down": (*testbroker.Proxy).Down, "silent": (*testbroker.Proxy).Silence} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, testdb.Kind{Dialect: "sqlite"})
			network := testbroker.NewProxy(t, f.broker.URL)
			fault(network)

			rabbit, publisher := f.connect(network.URL)
			require.ErrorIs(t, rabbit.Health(), preset.ErrUnreachable)
			require.ErrorIs(t, publisher.Health(), preset.ErrUnreachable)
			require.Equal(t, 1, f.logged("Starting without the broker, and connecting in the background"))
			f.relayTo(f.box, publisher)
			f.commit(f.queue, event("order"), event("withdrawn"))

			subscriber, err := rabbit.NewSubscriber()
			require.NoError(t, err)
			handled, ended := make(chan string, 2), make(chan error, 1)
			router := message.NewDefaultRouter(nil)
			router.AddMiddleware(rabbit.Middleware)
			router.AddConsumerHandler("ship", f.queue, subscriber, func(msg *message.Message) error { handled <- msg.UUID; return nil })
			go func() { ended <- router.Run(t.Context()) }()
			t.Cleanup(func() { assert.NoError(t, <-ended) })
			testbroker.Receive(t, router.Running())
			require.Error(t, subscriber.Health())
			f.awaitHealth(f.box.Health, "cannot connect")
			require.True(t, f.cancel("withdrawn"))

			network.Up()
			require.Equal(t, "order", testbroker.Receive(t, handled))
			f.awaitHealth(rabbit.Health, healthy)
		})
	}
}

func TestLazyConnectStillFailsOnAVirtualHostThatTheBrokerRefuses(t *testing.T) {
	t.Parallel()
	broker := testbroker.Shared(t)
	address, err := url.Parse(broker.URL)
	require.NoError(t, err)
	address.Path = "/" + broker.Name("missing")
	settings := preset.DefaultSettings()
	settings.LazyConnect = true
	testbroker.Eventually(t, "the broker answers before the start goes on without it", func() bool {
		var rabbit *preset.Preset
		if rabbit, err = preset.New(amqp.NewDurableQueueConfig(address.String()), settings, nil); err == nil {
			_ = rabbit.Close()
		}
		return err != nil
	})
	require.ErrorContains(t, err, "NOT_ALLOWED")
}
