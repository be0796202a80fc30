package acceptance

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqpv3 "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	wmmiddleware "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/prometheus/client_golang/prometheus"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/metrics"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/presetv3"
	"github.com/spillway/spillway/recoverer"
)

// publishingPreset is what the presets for v2 and v3 have in common for publishing.
type publishingPreset interface {
	NewPublisher() (*preset.Publisher, error)
}

func (f *fixture) newPublisher(rabbit frontDoor) *preset.Publisher {
	publisher, err := rabbit.(publishingPreset).NewPublisher()
	require.NoError(f.t, err)
	return publisher
}

func (f *fixture) publisherFor(rabbit frontDoor, config amqp.Config) (*preset.Publisher, error) {
	if !f.driver.v3 {
		return rabbit.(*preset.Preset).NewPublisherFor(config)
	}
	v3 := asV3(config)
	v3.Publish = amqpv3.PublishConfig(config.Publish)
	return rabbit.(*presetv3.Preset).NewPublisherFor(v3)
}

// issueReceipt returns one output, whose UUID and body are its input's UUID.
func issueReceipt(msg *message.Message) ([]*message.Message, error) {
	return message.Messages{message.NewMessage(msg.UUID, []byte(msg.UUID))}, nil
}

// startProducing runs a handler whose outputs Spillway's publisher sends to the queue that topic names.
func (f *fixture) startProducing(topic string, handler message.HandlerFunc) *service {
	s := f.prepare()
	s.router.AddHandler("handler", f.topic, s.subscriber, topic, f.newPublisher(s.rabbit), handler)
	return s.run()
}

// newQueue declares a queue, and returns its name.
func (f *fixture) newQueue(name string, arguments table) string {
	f.DeclareQueue(f.Name(name), arguments)
	return f.Name(name)
}

// countPublishes has the fixture's publishers counted, and returns a reader of spillway_publishes_total.
func (f *fixture) countPublishes() func(middleware.PublishResult) float64 {
	registry := prometheus.NewRegistry()
	observer, err := metrics.NewPublishObserver(registry)
	require.NoError(f.t, err)
	f.options = append(f.options, preset.WithPublishObserver(observer))
	return func(result middleware.PublishResult) float64 {
		families, err := registry.Gather()
		require.NoError(f.t, err)
		for _, series := range families[0].GetMetric() {
			if series.GetLabel()[0].GetValue() == string(result) {
				return series.GetCounter().GetValue()
			}
		}
		return -1
	}
}

func bodiesOf(deliveries []amqp091.Delivery) (bodies []string) {
	for _, delivery := range deliveries {
		bodies = append(bodies, string(delivery.Body))
	}
	return bodies
}

func TestAnUnroutableOutputParksItsInputAndAReplaySendsIt(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		publishes, receipts := f.countPublishes(), f.Name("receipts")
		s := f.startProducing(receipts, issueReceipt)
		f.send(order("payment"))

		parked := f.await(recoverer.Republished, 1)[0]
		require.ErrorIs(t, parked.Err, preset.ErrUnroutable)
		assert.Equal(t, 3, parked.Attempts)
		assert.Len(t, f.callsOf("payment"), 1, "only the publish is tried again")
		assert.Equal(t, 3.0, publishes(middleware.PublishUnroutable))

		f.DeclareQueue(receipts, nil)
		parking, err := errorqueue.Open(t.Context(), errorqueue.Config{URL: f.URL, Queue: f.errorQueue})
		require.NoError(t, err)
		defer parking.Close()
		_, err = parking.Replay(t.Context(), errorqueue.Selection{Match: "no queue is bound"}, errorqueue.ReplayOptions{})
		require.NoError(t, err)

		assert.Equal(t, []string{"payment"}, bodiesOf(f.Take(receipts, 1)))
		f.await(recoverer.Handled, 1)
		f.finish(s)
		f.assertDepths(0, 0, 0)
		assert.Equal(t, 1.0, publishes(middleware.PublishConfirmed))
	})
}

func TestOnlyTheOutputsThatFailedArePublishedAgain(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		receipts := f.newQueue("receipts", table{"x-max-length": 2, "x-overflow": "reject-publish"})
		var first []string
		f.options = append(f.options, preset.WithObserver(func(event middleware.Event) {
			if event.Outcome == recoverer.Retried {
				assert.ErrorIs(t, event.Err, preset.ErrRefused)
				first = bodiesOf(f.Take(receipts, 2))
			}
		}))
		s := f.startProducing(receipts, func(*message.Message) (outputs []*message.Message, _ error) {
			for _, id := range []string{"a", "b", "c"} {
				outputs = append(outputs, message.NewMessage(id, []byte(id)))
			}
			return outputs, nil
		})
		f.send(order("payment"))

		assert.Equal(t, 2, f.await(recoverer.Handled, 1)[0].Attempts)
		f.finish(s)
		assert.Equal(t, []string{"a", "b", "c"}, slices.Concat(first, bodiesOf(f.Take(receipts, 1))))
		assert.Len(t, f.callsOf("payment"), 1)
	})
}

func TestAnOutputThatCarriesAnEndedContextIsPublished(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Retry.AttemptTimeout = time.Hour
		f.outside = append(f.outside, wmmiddleware.Timeout(time.Hour))
		receipts := f.newQueue("receipts", nil)
		f.startProducing(receipts, func(msg *message.Message) ([]*message.Message, error) {
			return message.Messages{message.NewMessageWithContext(msg.Context(), "receipt", nil)}, nil
		})
		f.send(order("payment"))

		assert.Equal(t, 1, f.await(recoverer.Handled, 1)[0].Attempts)
		assert.Equal(t, 1, f.Depth(receipts))
	})
}

// declareOn declares a queue when a message has this outcome.
func (f *fixture) declareOn(outcome recoverer.Outcome, queue string) {
	f.options = append(f.options, preset.WithObserver(func(event middleware.Event) {
		if event.Outcome == outcome {
			f.DeclareQueue(queue, nil)
		}
	}))
}

func TestOutputsKeepTheirInputsOrderThroughARetry(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Prefetch, f.settings.Retry.InitialInterval = 20, pause
		receipts := f.Name("receipts")
		f.declareOn(recoverer.Retried, receipts)
		require.NoError(t, f.initialize())
		f.send(numbered(100)...)
		f.startProducing(receipts, func(msg *message.Message) ([]*message.Message, error) { return message.Messages{msg}, nil })

		for i, body := range bodiesOf(f.Take(receipts, 100)) {
			require.Equal(t, strconv.Itoa(i), body)
		}
	})
}

func TestAFailedOutputFollowsItsInputsPolicy(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change   func(*preset.Settings)
		outcome  recoverer.Outcome
		attempts int
	}{
		"delayed retry":  {func(s *preset.Settings) { s.DelayedRetry = []time.Duration{10 * ms} }, recoverer.Delayed, 4},
		"stateful retry": {func(s *preset.Settings) { s.Retry.Stateless, s.Retry.InitialInterval = false, 10*ms }, recoverer.Delayed, 2},
		"retry off":      {func(s *preset.Settings) { s.Retry.Enabled = false }, recoverer.Requeued, 1},
	} {
		t.Run(name, func(t *testing.T) {
			onEachSubscriber(t, func(t *testing.T, f *fixture) {
				c.change(&f.settings)
				f.waitQueue("10ms")
				receipts := f.Name("receipts")
				s := f.startProducing(receipts, func(msg *message.Message) ([]*message.Message, error) {
					if len(f.callsOf(msg.UUID)) == 2 {
						f.DeclareQueue(receipts, nil)
					}
					return issueReceipt(msg)
				})
				f.send(order("payment"))

				assert.ErrorIs(t, f.await(c.outcome, 1)[0].Err, preset.ErrUnroutable)
				assert.Equal(t, c.attempts, f.await(recoverer.Handled, 1)[0].Attempts)
				f.finish(s)
				assert.Len(t, f.callsOf("payment"), 2)
				assert.Equal(t, 1, f.Depth(receipts))
				f.assertDepths(0, 0, 0)
			})
		})
	}
}

func TestAShutdownBetweenTwoPublishesReturnsTheInput(t *testing.T) {
	onEachSubscriber(t, func(_ *testing.T, f *fixture) {
		f.settings.Retry.InitialInterval, f.settings.Retry.MaxInterval = time.Hour, time.Hour
		s := f.startProducing(f.Name("missing"), issueReceipt)
		f.send(order("payment"))
		f.await(recoverer.Retried, 1)

		s.stop()

		f.await(recoverer.Interrupted, 1)
		f.assertDepths(1, 0, 0)
	})
}

func TestAFailedOutputParksItsInputInEveryAckMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []preset.AckMode{preset.AckManual, preset.AckNone} {
		t.Run(string(mode), func(t *testing.T) {
			onEachSubscriber(t, func(t *testing.T, f *fixture) {
				f.settings.AcknowledgeMode = mode
				f.startProducing(f.Name("missing"), ackAndIssueReceipt)
				f.send(order("payment"))

				assert.Contains(t, f.Take(f.errorQueue, 1)[0].Headers["x-exception"], "no queue is bound")
			})
		})
	}
}

// ackAndIssueReceipt is issueReceipt for manual mode. It waits for its ack to reach
// the subscriber, since that of a handler which returns at once may be left until after the publish.
func ackAndIssueReceipt(msg *message.Message) ([]*message.Message, error) {
	msg.Ack()
	<-attempt.StateFrom(msg.Context()).Message.Acked()
	return issueReceipt(msg)
}

func TestAnAckedInputIsParkedIfAShutdownComesBetweenTwoPublishes(t *testing.T) {
	onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
		f.settings.AcknowledgeMode = preset.AckManual
		f.settings.Retry.InitialInterval, f.settings.Retry.MaxInterval = time.Hour, time.Hour
		s := f.startProducing(f.Name("missing"), ackAndIssueReceipt)
		f.send(order("payment"))
		f.await(recoverer.Retried, 1)
		f.finish(s)
		require.Equal(t, 1, f.Depth(f.errorQueue))
		f.assertDepths(0, 1, 0)
	})
}

func TestAnAckedInputIsParkedIfThePublisherIsClosedBeforeItsOutputs(t *testing.T) {
	t.Parallel()
	for _, mode := range []preset.AckMode{preset.AckManual, preset.AckNone} {
		t.Run(string(mode), func(t *testing.T) {
			onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
				f.settings.AcknowledgeMode = mode
				s, running := f.prepare(), make(chan struct{})
				publisher := f.newPublisher(s.rabbit)
				// The router closes the publisher without waiting for a handler whose message is acked.
				s.router.AddHandler("handler", f.topic, s.subscriber, f.newQueue("receipts", nil), publisher,
					func(msg *message.Message) ([]*message.Message, error) {
						defer close(running)
						assert.NoError(t, publisher.Close())
						return ackAndIssueReceipt(msg)
					})
				s.run()
				f.send(order("payment"))
				testbroker.Receive(t, running)
				f.finish(s)
				require.Equal(t, 1, f.Depth(f.errorQueue))
				f.assertDepths(0, 1, 0)
			})
		})
	}
}

func TestAnAckedInputWhoseOutputsFailIsParkedSinceItCannotBeRequeued(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*preset.Settings){
		"recoverer requeue": func(s *preset.Settings) { s.Recoverer = preset.Requeue },
		"retry off":         func(s *preset.Settings) { s.Retry.Enabled = false },
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
				f.settings.AcknowledgeMode = preset.AckManual
				change(&f.settings)
				s := f.startProducing(f.Name("missing"), ackAndIssueReceipt)
				f.send(order("payment"))
				require.Equal(t, recoverer.Republished, f.awaitPast(recoverer.Retried).Outcome)
				f.finish(s)
				f.assertDepths(0, 1, 0)
			})
		})
	}
}

func TestAnAckedInputThatCannotBeParkedForItsOutputsIsReportedAsDiscarded(t *testing.T) {
	onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
		f.settings.AcknowledgeMode = preset.AckManual
		f.declareFull(f.errorQueue)
		f.declareFull(f.deadQueue)
		f.startProducing(f.Name("missing"), ackAndIssueReceipt)
		f.send(order("payment"))

		event := f.awaitPast(recoverer.Retried)
		assert.Equal(t, recoverer.Discarded, event.Outcome)
		assert.Error(t, event.RecoverErr)
		assert.Len(t, f.logged("Message discarded"), 1)
	})
}

// awaitPast returns the next event with another outcome than this.
func (f *fixture) awaitPast(outcome recoverer.Outcome) middleware.Event {
	for {
		if event := testbroker.Receive(f.t, f.events); event.Outcome != outcome {
			return event
		}
	}
}

// brokenPublisher is somebody else's publisher.
type brokenPublisher struct{ mended atomic.Bool }

func (p *brokenPublisher) Close() error { return nil }

func (p *brokenPublisher) Publish(string, ...*message.Message) error {
	if p.mended.Load() {
		return nil
	}
	return errDown
}

func TestAnInputWhoseOutputsAnotherPublisherFailsIsNotReportedAsHandled(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		var publisher brokenPublisher
		f.options = append(f.options, preset.WithObserver(func(event middleware.Event) {
			assert.True(t, event.Outcome != recoverer.Handled || publisher.mended.Load())
		}))
		s := f.prepare()
		s.router.AddHandler("handler", f.topic, s.subscriber, "receipts", &publisher, issueReceipt)
		s.run()
		f.send(order("payment"))

		f.await(recoverer.Requeued, 3)
		assert.Error(t, s.rabbit.Health())
		f.assertPaced("payment", pause)

		publisher.mended.Store(true)
		f.await(recoverer.Handled, 1)
		testbroker.Eventually(t, "health is green", func() bool { return s.rabbit.Health() == nil })
	})
}

func TestOuterMiddlewareAndPublisherDecoratorsSeeTheOutputs(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		receipts := f.Name("receipts")
		f.outside = append(f.outside, func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				outputs, err := h(msg)
				for _, output := range outputs {
					output.Metadata.Set("outer", "seen")
				}
				return outputs, err
			}
		})
		f.declareOn(recoverer.Retried, receipts)
		s := f.prepare()
		s.router.AddPublisherDecorators(message.MessageTransformPublisherDecorator(func(output *message.Message) {
			output.Metadata.Set("decorator", "seen")
		}))
		s.router.AddHandler("handler", f.topic, s.subscriber, receipts, f.newPublisher(s.rabbit), issueReceipt)
		s.run()
		f.send(order("payment"))

		assert.Equal(t, 2, f.await(recoverer.Handled, 1)[0].Attempts)
		assert.Subset(t, f.Take(receipts, 1)[0].Headers, table{"outer": "seen", "decorator": "seen"})
	})
}

func TestACopyOfADeadLetteredMessageLeavesTheBrokersRecordsBehind(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		copies := f.newQueue("copies", nil)
		expiring := f.newQueue("expiring", table{"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": f.queue})
		s := f.prepare()
		publisher := f.newPublisher(s.rabbit)
		s.router.AddConsumerHandler("handler", f.topic, s.subscriber, func(msg *message.Message) error {
			assert.Contains(t, msg.Metadata, "x-death")
			return publisher.Publish(copies, msg.Copy())
		})
		s.run()
		f.Publish("", expiring, order("payment", table{"customer": "c-1"}))

		assert.Equal(t, table{amqp.DefaultMessageUUIDHeaderKey: "payment", "customer": "c-1"}, f.Take(copies, 1)[0].Headers)
	})
}

func TestAGracefulRestartKeepsTheOutputsOfRunningHandlers(t *testing.T) {
	f := on(t, spillways)
	receipts, running, finish := f.newQueue("receipts", nil), make(chan struct{}), make(chan struct{})
	s := f.prepare()
	publisher := f.newPublisher(s.rabbit)
	s.router.AddHandler("idle", f.Name("idle"), s.subscriber, receipts, publisher, issueReceipt)
	s.router.AddHandler("busy", f.topic, s.subscriber, receipts, publisher, func(msg *message.Message) ([]*message.Message, error) {
		close(running)
		<-finish
		return issueReceipt(msg)
	})
	s.run()
	f.send(order("payment"))
	testbroker.Receive(t, running)

	var stopping sync.WaitGroup
	stopping.Go(s.stop)
	testbroker.Eventually(t, "the idle handler has stopped", func() bool { return f.Inspect(f.Name("idle")).Consumers == 0 })
	close(finish)
	stopping.Wait()

	assert.Equal(t, 1, f.Depth(receipts))
	f.assertDepths(0, 0, 0)
}

func TestAServiceThatOnlyPublishesNeedsNoQueue(t *testing.T) {
	t.Parallel()
	for _, d := range []driver{{name: "v2"}, {name: "v3", v3: true}} {
		t.Run(d.name, func(t *testing.T) {
			f := on(t, d)
			f.config.Queue = amqp.QueueConfig{}
			receipts := f.newQueue("receipts", nil)
			rabbit := f.openPreset()
			publisher := f.newPublisher(rabbit)

			require.NoError(t, rabbit.Health())
			require.NoError(t, publisher.Publish(receipts, message.NewMessage("receipt", nil)))
			assert.ErrorIs(t, publisher.Publish(f.Name("missing"), message.NewMessage("lost", nil)), preset.ErrUnroutable)
			assert.Equal(t, 1, f.Depth(receipts))

			require.NoError(t, rabbit.Close())
			assert.ErrorIs(t, publisher.Publish(receipts, message.NewMessage("late", nil)), preset.ErrClosed)
			_, err := rabbit.(publishingPreset).NewPublisher()
			assert.ErrorContains(t, err, "closed")
		})
	}
}

func TestAllowUnroutableSparesPublishersWhoseConfigIsNotMandatory(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		f.settings.AllowUnroutable = true
		rabbit := f.openPreset()
		f.config.Publish.Mandatory = true
		commands, err := f.publisherFor(rabbit, f.config)
		require.NoError(t, err)

		assert.NoError(t, f.newPublisher(rabbit).Publish(f.Name("missing"), message.NewMessage("event", nil)))
		assert.ErrorIs(t, commands.Publish(f.Name("missing"), message.NewMessage("command", nil)), preset.ErrUnroutable)
	})
}

func TestAConfigThatThePublisherCannotHonourIsRefused(t *testing.T) {
	f := on(t, spillways)
	rabbit := f.openPreset()
	for cause, change := range map[string]func(*amqp.Config){
		"Publish.Transactional":     func(c *amqp.Config) { c.Publish.Transactional = true },
		"Publish.Immediate":         func(c *amqp.Config) { c.Publish.Immediate = true },
		"GenerateRoutingKey":        func(c *amqp.Config) { c.Publish.GenerateRoutingKey = nil },
		"Marshaler":                 func(c *amqp.Config) { c.Marshaler = nil },
		"needs a preset of its own": func(c *amqp.Config) { c.Connection.AmqpURI += "other" },
	} {
		config := f.config
		change(&config)
		_, err := f.publisherFor(rabbit, config)
		assert.ErrorContains(t, err, cause)
	}
}

func TestThePublisherDeclaresItsExchangeUnlessDeclaringIsOff(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		publish := func() error {
			publisher, err := f.publisherFor(f.openPreset(), amqp.NewDurablePubSubConfig(f.URL, nil))
			require.NoError(t, err)
			return publisher.Publish(f.Name("events"), message.NewMessage("event", nil))
		}

		f.settings.Topology.Declare = false
		assert.ErrorContains(t, publish(), "no exchange")
		f.settings.Topology.Declare = true
		assert.ErrorIs(t, publish(), preset.ErrUnroutable)
	})
}

func TestCQRSBusesPublishThroughThePublisher(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		s := f.prepare()
		publisher, events := f.newPublisher(s.rabbit), f.Name("events")
		marshaler := middleware.CQRSMarshaler(cqrs.JSONMarshaler{GenerateName: cqrs.StructName})
		commandBus, err := cqrs.NewCommandBusWithConfig(publisher, cqrs.CommandBusConfig{
			Marshaler:            marshaler,
			GeneratePublishTopic: func(cqrs.CommandBusGeneratePublishTopicParams) (string, error) { return f.topic, nil },
		})
		require.NoError(t, err)
		eventBus, err := cqrs.NewEventBusWithConfig(publisher, cqrs.EventBusConfig{
			Marshaler:            marshaler,
			GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return events, nil },
		})
		require.NoError(t, err)
		processor, err := cqrs.NewCommandProcessorWithConfig(s.router, cqrs.CommandProcessorConfig{
			Marshaler:              marshaler,
			GenerateSubscribeTopic: func(cqrs.CommandProcessorGenerateSubscribeTopicParams) (string, error) { return f.topic, nil },
			SubscriberConstructor: func(cqrs.CommandProcessorSubscriberConstructorParams) (message.Subscriber, error) {
				return s.subscriber, nil
			},
		})
		require.NoError(t, err)
		require.NoError(t, processor.AddHandlers(cqrs.NewCommandHandler("shipping", func(ctx context.Context, command *shipOrder) error {
			return eventBus.Publish(ctx, orderPlaced{Amount: command.Amount})
		})))

		require.ErrorIs(t, commandBus.Send(t.Context(), shipOrder{Amount: 1}), preset.ErrUnroutable)
		s.run()
		require.NoError(t, commandBus.Send(t.Context(), shipOrder{Amount: 2}))
		parked := f.await(recoverer.Republished, 1)[0]
		assert.ErrorIs(t, parked.Err, preset.ErrUnroutable)
		assert.Equal(t, 3, parked.Attempts)

		f.DeclareQueue(events, nil)
		require.NoError(t, commandBus.Send(t.Context(), shipOrder{Amount: 3}))
		assert.JSONEq(t, `{"Amount": 3}`, string(f.Take(events, 1)[0].Body))
	})
}

func TestThePublisherPassesWatermillsConformanceSuite(t *testing.T) {
	t.Parallel()
	for _, d := range []driver{watermills, spillways} {
		t.Run(d.name, func(t *testing.T) {
			f := on(t, d)
			rabbit := f.openPreset()
			inGroup := func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
				config := amqp.NewDurablePubSubConfig(f.URL, func(topic string) string { return f.Name(topic + group) })
				config.Exchange.GenerateName = f.Name
				publisher, err := f.publisherFor(rabbit, config)
				require.NoError(t, err)
				subscriber, err := f.subscriberFor(rabbit, config)
				require.NoError(t, err)
				// Some scenarios leave theirs open.
				t.Cleanup(func() { _ = subscriber.Close() })
				return publisher, subscriber
			}
			tests.TestPubSub(t,
				tests.Features{
					ConsumerGroups: true, GuaranteedOrder: true, GuaranteedOrderWithSingleSubscriber: true, Persistent: true,
					ForceShort: !testbroker.All(),
				},
				func(t *testing.T) (message.Publisher, message.Subscriber) { return inGroup(t, "") },
				inGroup,
			)
		})
	}
}

func TestAPublishToABrokerThatIsGoneFailsAndShowsInHealth(t *testing.T) {
	f := on(t, spillways)
	proxy, receipts, publishes := testbroker.NewProxy(t, f.URL), f.newQueue("receipts", nil), f.countPublishes()
	f.config.Connection.AmqpURI = proxy.URL
	rabbit := f.openPreset()
	publisher := f.newPublisher(rabbit)

	proxy.Down()
	testbroker.Eventually(t, "health is red", func() bool { return publisher.Health() != nil })
	assert.ErrorIs(t, rabbit.Health(), preset.ErrUnreachable)
	err := publisher.Publish(receipts, message.NewMessage("receipt", nil))
	assert.ErrorIs(t, err, preset.ErrUnreachable)
	assert.NotErrorIs(t, err, preset.ErrOutcomeUnknown)
	assert.Equal(t, 1.0, publishes(middleware.PublishUnreachable))

	proxy.Up()
	testbroker.Eventually(t, "health is green", func() bool { return rabbit.Health() == nil })
	assert.NoError(t, publisher.Publish(receipts, message.NewMessage("receipt", nil)))
}

func TestANilOutputIsAFailureOfTheHandler(t *testing.T) {
	onEach(t, onV2, func(t *testing.T, f *fixture) {
		f.fill(1)
		s := f.prepare()
		publisher, err := s.rabbit.(*preset.Preset).NewPublisher()
		require.NoError(t, err)
		s.router.AddHandler("handler", f.topic, s.subscriber, f.Name("receipts"), publisher, func(*message.Message) ([]*message.Message, error) {
			return []*message.Message{nil}, nil
		})
		s.run()
		assert.ErrorContains(t, f.await(recoverer.Republished, 1)[0].Err, "nil message")
		f.finish(s)
		f.assertDepths(0, 1, 0)
	})
}
