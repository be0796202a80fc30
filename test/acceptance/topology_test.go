package acceptance

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// useFanout makes the topic a fanout exchange, to which the work queue is bound.
func (f *fixture) useFanout() {
	f.topic = f.Name("events")
	f.config = amqp.NewDurablePubSubConfig(f.URL, amqp.GenerateQueueNameConstant(f.queue))
}

func TestANewQueueDeadLettersWhatExpires(t *testing.T) {
	onEachQueueType(t, everyDriver, func(t *testing.T, f *fixture) {
		require.NoError(t, f.initialize())
		assert.Len(t, f.config.Queue.Arguments, 1, "the user's config is not changed")
		stale := order("stale")
		stale.Expiration = "1"
		f.send(stale)
		f.Take(f.deadQueue, 1)

		parking := table{"x-queue-type": f.config.Queue.Arguments["x-queue-type"]}
		if parking["x-queue-type"] == "quorum" {
			parking["x-delivery-limit"] = int64(2147483647)
		}
		f.DeclareQueue(f.errorQueue, parking)
		assert.Empty(t, f.logged("used as it is"))
	})
}

func TestDeadLetterArgumentsCanBeLeftOffForAnOlderProgram(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Topology.DeadLetterArguments = false
		require.NoError(t, f.initialize())
		f.DeclareQueue(f.queue, nil)
	})
}

//ci:every-broker
func TestAnExistingQueueIsUsedAsItIs(t *testing.T) {
	for name, arguments := range map[string]table{"as configured": nil, "with other arguments": {"x-max-length": int32(100)}} {
		t.Run(name, func(t *testing.T) {
			onEachVersion(t, func(t *testing.T, f *fixture) {
				f.useFanout()
				f.DeclareQueue(f.queue, arguments)
				f.send(order("before"))
				s := f.start(refuse)
				f.Publish(f.topic, "", order("after"))
				f.await(recoverer.Rejected, 2)
				f.finish(s)
				f.assertDepths(0, 0, 2)
				f.DeclareQueue(f.queue, arguments)
				assert.Len(t, f.logged("used as it is"), 1)
			})
		})
	}
}

//ci:every-broker
func TestAnExistingQuorumQueueGetsAWarningThatNamesThePolicy(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.config.Queue.Arguments = table{"x-queue-type": "quorum"}
		f.DeclareQueue(f.queue, f.config.Queue.Arguments)
		require.NoError(t, f.initialize())
		lines := f.logged("delivery limit")
		require.Len(t, lines, 1)
		assert.Contains(t, lines[0], "set_policy")
	})
}

func TestAQueuesOwnDeadLetterExchangeTakesItsRejects(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		exchange, graveyard := f.Name("their.dlx"), f.Name("graveyard")
		f.DeclareQueue(graveyard, nil)
		f.Bind(exchange, "topic", f.queue, graveyard)
		f.config.Queue.Arguments = table{"x-dead-letter-exchange": exchange}
		f.start(refuse)
		f.send(order("one"))
		assert.Equal(t, errDown.Error(), f.Take(graveyard, 1)[0].Headers["x-exception"])

		f.DeleteQueue(graveyard)
		f.send(order("two"))
		assert.Equal(t, "two", string(f.Take(f.deadQueue, 1)[0].Body))
	})
}

func TestADeadLetterExchangeThatLeadsBackIsPaced(t *testing.T) {
	f := on(t, spillways)
	f.config.Queue.Arguments = table{"x-dead-letter-exchange": ""}
	s := f.start(refuse)
	f.send(order("one"))
	f.await(recoverer.Rejected, 5)
	s.stop()
	calls := f.callsOf("one")
	assert.GreaterOrEqual(t, calls[4].Sub(calls[1]), 3*pause)
}

func TestConsumingResumesAfterTheQueueIsDeleted(t *testing.T) {
	onEachQueueType(t, everyDriver, func(t *testing.T, f *fixture) {
		s := f.start(succeed)
		consuming := func() bool { return f.Inspect(f.queue).Consumers == 1 }
		testbroker.Eventually(t, "consuming starts", consuming)
		f.DeleteQueue(f.queue)
		testbroker.Eventually(t, "consuming resumes", consuming)
		f.send(order("one"))
		assert.Equal(t, "one", f.await(recoverer.Handled, 1)[0].Message.UUID)
		f.finish(s)
		f.assertDepths(0, 0, 0)
		assert.Empty(t, f.callsOf(""), "no phantom reaches the handler")
	})
}

func TestAnExclusiveQueueBelongsToItsSubscriber(t *testing.T) {
	onEachVersion(t, func(_ *testing.T, f *fixture) {
		f.config.Queue.Exclusive = true
		f.start(refuse)
		f.send(order("one"))
		f.Take(f.deadQueue, 1)
	})
}

func TestEachWorkQueueCanHaveItsOwnErrorQueue(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Topology.Error.RoutingKey, f.settings.Topology.Error.Queue = "{queue}", "{queue}.error"
		s := f.prepare()
		for _, name := range []string{"a", "b"} {
			s.router.AddConsumerHandler(name, f.Name(name), s.subscriber, fail)
		}
		s.run()
		for _, name := range []string{"a", "b"} {
			f.Publish("", f.Name(name), order(name))
			assert.Equal(t, name, string(f.Take(f.Name(name+".error"), 1)[0].Body))
		}
	})
}

type auditedBuilder struct {
	amqp.DefaultTopologyBuilder
	exchange string
}

func (b *auditedBuilder) BuildTopology(channel *amqp091.Channel, queue, _ string, config amqp.Config, logger watermill.LoggerAdapter) error {
	config.Exchange.Type, config.Exchange.Durable = "fanout", true
	return b.DefaultTopologyBuilder.BuildTopology(channel, queue, b.exchange, config, logger)
}

func TestAUsersTopologyBuilderStillRuns(t *testing.T) {
	t.Parallel()
	for _, d := range []driver{watermills, spillways} {
		f := newFixture(t, d, testbroker.Shared(t))
		f.config.TopologyBuilder = &auditedBuilder{exchange: f.Name("audit")}
		f.start(refuse)
		f.Publish(f.Name("audit"), "", order("one"))
		assert.Equal(t, f.Name("audit"), f.Take(f.deadQueue, 1)[0].Headers["x-original-exchange"])
	}
}

func TestAnInvalidQueueArgumentIsAnErrorAndNotAnAdoption(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.config.Queue.Arguments = table{"x-message-ttl": "soon"}
		assert.ErrorContains(t, f.initialize(), "x-message-ttl")
	})
}

func TestWithoutDeclaringAMissingQueueIsNamed(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Topology.Declare = false
		assert.ErrorContains(t, f.initialize(), f.errorQueue)
	})
}

func TestTheTopologyIsDeclaredAgainAfterAReconnect(t *testing.T) {
	f := on(t, spillways)
	proxy := testbroker.NewProxy(t, f.URL)
	f.config.Connection.AmqpURI = proxy.URL
	s := f.prepare()
	require.NoError(t, s.subscriber.(*preset.Subscriber).SubscribeInitialize(f.topic))

	proxy.Down()
	f.DeleteQueue(f.deadQueue)
	proxy.Up()
	testbroker.Eventually(t, "the dead-letter queue is back", func() bool { return f.Inspect(f.deadQueue).Name != "" })
}

func TestSettingsThatNeedSpillwaysSubscriberGetOneWarning(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Concurrency, f.settings.BrokerReject = 2, true
		s := f.prepare()
		s.router.AddConsumerHandler("a", f.Name("a"), s.subscriber, succeed)
		s.router.AddConsumerHandler("b", f.Name("b"), s.subscriber, succeed)
		s.run()
		if lines := f.logged("needed for broker-reject, concurrency"); f.driver.own {
			assert.Empty(t, lines)
		} else {
			assert.Len(t, lines, 1)
		}
	})
}

func TestInNoneModeConcurrencyWorksOnWatermillsSubscriber(t *testing.T) {
	f := on(t, watermills)
	f.settings.AcknowledgeMode, f.settings.Concurrency = preset.AckNone, 3
	entered, release := make(chan struct{}, 3), make(chan struct{})
	defer close(release)
	f.start(func(*message.Message) error {
		entered <- struct{}{}
		<-release
		return nil
	})
	f.send(numbered(3)...)
	for range 3 {
		testbroker.Receive(t, entered)
	}
	assert.Empty(t, f.logged("no effect"))
}

func TestAConfigForAnotherBrokerIsRefused(t *testing.T) {
	f := on(t, spillways)
	rabbit := f.openPreset().(*preset.Preset)
	elsewhere := amqp.NewDurableQueueConfig(testbroker.NewProxy(t, f.URL).URL)

	_, err := rabbit.NewSubscriberFor(elsewhere)
	require.ErrorContains(t, err, "a preset of its own")
	subscriber, err := amqp.NewSubscriber(rabbit.ConfigFor(elsewhere), f.logs)
	require.NoError(t, err)
	defer subscriber.Close()
	assert.ErrorContains(t, subscriber.SubscribeInitialize(f.queue), "a preset of its own")
}
