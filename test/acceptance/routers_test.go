package acceptance

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqpv3 "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/presetv3"
	"github.com/spillway/spillway/recoverer"
)

type (
	orderPlaced struct{ Amount int }
	shipOrder   struct{ Amount int }
)

// subscriberFor returns the driver's subscriber for a config other than the preset's.
func (f *fixture) subscriberFor(rabbit frontDoor, config amqp.Config) (message.Subscriber, error) {
	switch {
	case f.driver.v3:
		return f.subscriberForV3(rabbit.(*presetv3.Preset), asV3(config))
	case f.driver.own:
		return rabbit.(*preset.Preset).NewSubscriberFor(config)
	}
	return amqp.NewSubscriber(rabbit.(*preset.Preset).ConfigFor(config), f.logs)
}

func (f *fixture) subscriberForV3(rabbit *presetv3.Preset, config amqpv3.Config) (message.Subscriber, error) {
	if f.driver.own {
		return rabbit.NewSubscriberFor(config)
	}
	return amqpv3.NewSubscriber(rabbit.ConfigFor(config), f.logs)
}

func TestOnePresetServesCQRSWithAQueuePerHandler(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 1, []time.Duration{0}
		s := f.prepare()
		events, commands := f.Name("events"), f.Name("commands")
		marshaler := middleware.CQRSMarshaler(cqrs.JSONMarshaler{GenerateName: cqrs.StructName})
		subscriberOf := func(handler string) (message.Subscriber, error) {
			return f.subscriberFor(s.rabbit, amqp.NewDurablePubSubConfig(f.URL, amqp.GenerateQueueNameConstant(f.Name(handler))))
		}

		eventProcessor, err := cqrs.NewEventProcessorWithConfig(s.router, cqrs.EventProcessorConfig{
			Marshaler:              marshaler,
			GenerateSubscribeTopic: func(cqrs.EventProcessorGenerateSubscribeTopicParams) (string, error) { return events, nil },
			SubscriberConstructor: func(p cqrs.EventProcessorSubscriberConstructorParams) (message.Subscriber, error) {
				return subscriberOf(p.HandlerName)
			},
		})
		require.NoError(t, err)
		require.NoError(t, eventProcessor.AddHandlers(
			cqrs.NewEventHandler("mail", func(context.Context, *orderPlaced) error { return nil }),
			cqrs.NewEventHandler("billing", func(ctx context.Context, _ *orderPlaced) error {
				assert.Equal(t, "c-1", cqrs.OriginalMessageFromCtx(ctx).Metadata.Get("correlation_id"))
				return errDown
			}),
		))
		commandProcessor, err := cqrs.NewCommandProcessorWithConfig(s.router, cqrs.CommandProcessorConfig{
			Marshaler:              marshaler,
			GenerateSubscribeTopic: func(cqrs.CommandProcessorGenerateSubscribeTopicParams) (string, error) { return commands, nil },
			SubscriberConstructor: func(p cqrs.CommandProcessorSubscriberConstructorParams) (message.Subscriber, error) {
				return subscriberOf(p.HandlerName)
			},
		})
		require.NoError(t, err)
		require.NoError(t, commandProcessor.AddHandlers(cqrs.NewCommandHandler("shipping", func(context.Context, *shipOrder) error { return nil })))
		s.run()

		event := order("event", table{"name": "orderPlaced", "correlation_id": "c-1", "traceparent": "00-ab"})
		event.Body = []byte(`{"Amount": 5}`)
		f.Publish(events, "", event)
		f.Publish(commands, "", order("not JSON", table{"name": "shipOrder"}))

		assert.Subset(t, f.Take(f.errorQueue, 1)[0].Headers,
			table{"spillway-queue": f.Name("billing"), "correlation_id": "c-1", "traceparent": "00-ab", "x-retry-count": int64(1)})
		assert.Subset(t, f.Take(f.deadQueue, 1)[0].Headers,
			table{"spillway-queue": f.Name("shipping"), "spillway-kind": "undecodable", "spillway-attempts": int64(1)})
		assert.Equal(t, "mail", f.await(recoverer.Handled, 1)[0].Handler)
		assert.Len(t, f.callsOf("event"), 3, "once for mail, and twice for billing")
	})
}

func TestOneSubscriberServesSeveralTopicsWithAPolicyEach(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		strict, patient := f.settings.Policy, f.settings.Policy
		strict.Retry.MaxAttempts, strict.Recoverer = 1, preset.Reject
		patient.DelayedRetry = []time.Duration{10 * ms}
		f.Name("patient.wait.10ms")
		f.options = []preset.Option{preset.ForHandler("strict", strict), preset.ForHandler("patient", patient)}
		s := f.prepare()
		calls := map[string]int{"strict": 1, "plain": 3, "patient": 6}
		for name := range calls {
			s.router.AddConsumerHandler(name, f.Name(name), s.subscriber, fail)
		}
		s.run()
		for name := range calls {
			f.Publish("", f.Name(name), order(name))
		}

		assert.Equal(t, "strict", string(f.Take(f.deadQueue, 1)[0].Body))
		for _, parked := range f.Take(f.errorQueue, 2) {
			assert.Equal(t, f.Name(string(parked.Body)), parked.Headers["spillway-queue"])
		}
		for name, want := range calls {
			assert.Len(t, f.callsOf(name), want, name)
		}
	})
}

func TestAnotherPubSubsMessagesAreRetriedLocallyAndParked(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		local := gochannel.NewGoChannel(gochannel.Config{PreserveContext: true}, nil)
		ownErrors, err := local.Subscribe(t.Context(), "errors")
		require.NoError(t, err)
		f.settings.DelayedRetry = []time.Duration{0}
		f.options = []preset.Option{
			preset.ForHandler("self-contained", f.settings.Policy, preset.WithRecoverer(recoverer.Republish(local, "errors"))),
		}
		s := f.prepare()
		s.router.AddHandler("forward", f.queue, s.subscriber, "local", local, func(msg *message.Message) ([]*message.Message, error) {
			return message.Messages{message.NewMessageWithContext(context.WithoutCancel(msg.Context()), "derived", []byte("derived"))}, nil
		})
		s.router.AddConsumerHandler("default", "local", local, func(msg *message.Message) error {
			_, isAMQP := preset.DeliveryFromCtx(msg.Context())
			assert.False(t, isAMQP, "the context of an AMQP message came along, but the message is another")
			return errDown
		})
		s.router.AddConsumerHandler("self-contained", "local", local, fail)
		s.run()
		f.send(order("original"))

		parked := f.Take(f.errorQueue, 1)[0]
		assert.Equal(t, "derived", string(parked.Body))
		assert.Subset(t, parked.Headers, table{"spillway-topic": "local", "spillway-attempts": int64(3)})
		assert.NotContains(t, parked.Headers, "spillway-queue")
		own := testbroker.Receive(t, ownErrors)
		own.Ack()
		assert.Equal(t, "self-contained", own.Metadata.Get("spillway-handler"))
	})
}

func TestOnV3TheBindingKeyComesFromTheTopic(t *testing.T) {
	t.Parallel()
	for _, own := range []bool{false, true} {
		f := newFixture(t, driver{own: own, v3: true}, testbroker.Shared(t))
		exchange := f.Name("topics")
		rabbit, err := presetv3.New(amqpv3.NewDurableTopicConfig(f.URL, exchange, f.queue), f.settings, nil)
		require.NoError(t, err)
		t.Cleanup(func() { _ = rabbit.Close() })
		subscriber, err := f.driver.subscriber(rabbit, f.logs)
		require.NoError(t, err)
		t.Cleanup(func() { _ = subscriber.Close() })
		for _, topic := range []string{"orders.*", "refunds.eu"} {
			require.NoError(t, subscriber.(message.SubscribeInitializer).SubscribeInitialize(topic))
		}

		for _, key := range []string{"orders.eu", "refunds.eu", "refunds.us", f.queue} {
			f.Publish(exchange, key, order(key))
		}
		assert.Equal(t, 2, f.Depth(f.queue))
	}
}
