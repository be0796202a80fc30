package errorqueue_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	watermillamqp "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
)

func TestAReplayReachesOnlyTheHandlerThatFailedAndGivesItEveryAttemptAgain(t *testing.T) {
	t.Parallel()
	s := newScene(t, classic)
	events, failing, healthy := s.Name("events"), s.Name("events_failing"), s.Name("events_healthy")
	s.Name("events_failing.wait.10ms")
	s.Name("events_healthy.wait.10ms")
	settings := preset.DefaultSettings()
	settings.Retry.MaxAttempts, settings.Retry.InitialInterval = 2, time.Millisecond
	settings.DelayedRetry = []time.Duration{10 * time.Millisecond}
	settings.Topology.Error = preset.Destination{Exchange: s.Name("error.direct"), RoutingKey: "error", Queue: s.errors}
	settings.Topology.DeadLetter = preset.Destination{Exchange: s.Name("dlx"), RoutingKey: "dlx", Queue: s.Name("dlx_queue")}
	const budget = 4

	var failingCalls, healthyCalls atomic.Int32
	handled := make(chan *message.Message, 1)
	s.consume(settings, events, "failing", func(msg *message.Message) error {
		// Only the last attempt of a second whole budget succeeds.
		if failingCalls.Add(1) < 2*budget {
			return errors.New("connection refused")
		}
		handled <- msg.Copy()
		return nil
	})
	s.consume(settings, events, "healthy", func(*message.Message) error {
		healthyCalls.Add(1)
		return nil
	})

	s.Publish(events, "", amqp.Publishing{Body: []byte("order"), Headers: amqp.Table{"traceparent": "00-ab-cd-01", "correlation_id": "c-1"}})
	s.AwaitDepth(s.errors, 1)
	parked := s.list(all)[0]
	assert.Equal(t, []any{failing, "failing", "exhausted", budget, 1}, []any{parked.Origin, parked.Handler, parked.Kind, parked.Attempts, parked.Retries})

	s.replay(errorqueue.Selection{IDs: []string{parked.ID}}, errorqueue.ReplayOptions{})

	msg := testbroker.Receive(t, handled)
	assert.Equal(t, "order", string(msg.Payload))
	assert.Subset(t, msg.Metadata, message.Metadata{"traceparent": "00-ab-cd-01", "correlation_id": "c-1"})
	assert.Equal(t, []int{1, 0, 0}, []int{int(healthyCalls.Load()), s.Depth(healthy), s.Depth(s.errors)})
}

// consume runs a handler on a queue of its own, bound to the topic's fanout exchange.
func (s *scene) consume(settings preset.Settings, topic, name string, handler message.NoPublishHandlerFunc) {
	config := watermillamqp.NewDurablePubSubConfig(s.URL, watermillamqp.GenerateQueueNameTopicNameWithSuffix(name))
	rabbit, err := preset.New(config, settings, nil)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, rabbit.Close()) })
	subscriber, err := rabbit.NewSubscriber()
	require.NoError(s.t, err)
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(s.t, err)
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler(name, topic, subscriber, handler)

	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(s.t.Context()) }()
	s.t.Cleanup(func() { assert.NoError(s.t, testbroker.Receive(s.t, stopped)) })
	testbroker.Receive(s.t, router.Running())
}
