package spillwaytest

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
	"github.com/spillway/spillway/spillwaytest"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

func TestTheKitAgreesWithABroker(t *testing.T) { compareSeeds(t, 0, 40) }

func TestTheKitAgreesWithABrokerOverMoreSeeds(t *testing.T) {
	testbroker.Slow(t)
	compareSeeds(t, 40, 200)
}

func compareSeeds(t *testing.T, from, to uint64) {
	for seed := from; seed < to; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			compare(t, testbroker.Shared(t), newScenario(seed))
		})
	}
}

func compare(t *testing.T, client *testbroker.Client, s scenario) {
	t.Logf("%+v", s)
	queue, receipts := client.Name("work"), client.Name("receipts")
	errors, dead := &s.settings.Topology.Error, &s.settings.Topology.DeadLetter
	errors.Exchange, errors.Queue = client.Name("error.direct"), client.Name("error.queue")
	dead.Exchange, dead.Queue = client.Name("dlx_exchange"), client.Name("dlx_queue")
	for _, wait := range []string{"10ms", "20ms", "30ms", "60ms"} {
		client.Name("work.wait." + wait)
	}
	client.DeclareQueue(receipts, nil)
	s.settings.BrokerTimeout = testbroker.Patience
	msg := message.NewMessage("order-7", []byte("7"))
	msg.Metadata.Set("customer", "ada")

	inKit, onBroker := s.newPlay(), s.newPlay()
	result, err := spillwaytest.Kit{Settings: s.settings, Options: inKit.options(), Handler: handlerName, Queue: queue}.Run(inKit.handle, msg)
	require.NoError(t, err)
	last := onBroker.run(t, client, msg)
	t.Logf("outcome %s after %d calls", result.Outcome, result.Calls)

	require.Equal(t, onBroker.events, inKit.events)
	assert.Equal(t, []any{last.Outcome, last.Attempts, last.Kind, last.Destination, last.Err == nil, len(onBroker.calls)},
		[]any{result.Outcome, result.Attempts, result.Kind, result.Destination, result.Err == nil, result.Calls})

	require.Len(t, result.Waits, result.Calls-1)
	for i, wait := range result.Waits {
		// Probes have jitter, and the broker counts a queue's TTL in whole milliseconds.
		if !slices.Contains(s.script[:i+1], "unavailable") {
			assert.GreaterOrEqual(t, onBroker.calls[i+1].Sub(onBroker.calls[i]), wait-ms, "after call %d", i+1)
		}
	}

	for i, published := range client.Take(receipts, len(result.Outputs)) {
		assert.Equal(t, result.Outputs[i].UUID, published.Headers[amqp.DefaultMessageUUIDHeaderKey])
	}
	for parking, outcome := range map[string]recoverer.Outcome{errors.Queue: recoverer.Republished, dead.Queue: recoverer.Rejected} {
		if result.Outcome == outcome {
			client.AwaitDepth(parking, 1)
		} else {
			assert.Zero(t, client.Depth(parking))
		}
	}
	assert.Zero(t, client.Depth(queue))
}

// run plays the scenario as a service would, and returns the message's last event.
func (p *play) run(t *testing.T, client *testbroker.Client, msg *message.Message) middleware.Event {
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(client.URL), p.settings, nil, p.options()...)
	require.NoError(t, err)
	defer rabbit.Close()
	sub, err := rabbit.NewSubscriber()
	require.NoError(t, err)
	pub, err := rabbit.NewPublisher()
	require.NoError(t, err)
	require.NoError(t, sub.SubscribeInitialize(client.Name("work")))
	require.NoError(t, pub.Publish(client.Name("work"), msg))

	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(rabbit.Middleware)
	router.AddHandler(handlerName, client.Name("work"), sub, client.Name("receipts"), pub, p.handle)
	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(context.Background()) }()
	defer func() {
		assert.NoError(t, router.Close())
		assert.NoError(t, <-stopped)
	}()
	last := testbroker.Receive(t, p.ended)
	if last.Outcome == recoverer.Handled {
		// After an early ack, the outcome does not wait for the outputs.
		client.AwaitDepth(client.Name("receipts"), p.outputs)
	}
	return last
}
