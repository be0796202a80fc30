// Package fleettest runs replicas for the tests of the command and the console.
package fleettest

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
)

// StartReplica consumes a queue until the test ends, in the client's fleet. An empty service stays outside the fleet.
// The replica's dead-letter queue is the client's "dead".
func StartReplica(t testing.TB, client *testbroker.Client, service, queue string, handler message.NoPublishHandlerFunc) {
	t.Helper()
	settings := preset.DefaultSettings()
	settings.BrokerTimeout = testbroker.Patience
	settings.Fleet = preset.Fleet{Service: service, Version: "v1.4.0", Prefix: client.FleetPrefix()}
	settings.Topology.Error.Exchange, settings.Topology.Error.Queue = client.Name("error.direct"), client.Name("errors")
	settings.Topology.DeadLetter.Exchange, settings.Topology.DeadLetter.Queue = client.Name("dlx"), client.Name("dead")
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(client.URL), settings, nil)
	require.NoError(t, err)
	subscriber, err := rabbit.NewSubscriber()
	require.NoError(t, err)

	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler("ship", queue, subscriber, handler)
	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(t.Context()) }()
	t.Cleanup(func() {
		assert.NoError(t, testbroker.Receive(t, stopped))
		assert.NoError(t, rabbit.Close())
	})
	testbroker.Receive(t, router.Running())
}

// Succeed is a handler that does.
func Succeed(*message.Message) error { return nil }
