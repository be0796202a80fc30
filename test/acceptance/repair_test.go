package acceptance

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// repairInterval is how often a preset looks at its topology.
const repairInterval = 5 * time.Second

// retryOnceAfter gives a message two deliveries of one attempt each, with this wait in the broker between them.
func (f *fixture) retryOnceAfter(wait time.Duration) {
	f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 1, []time.Duration{wait}
}

func (f *fixture) deleteExchange(name string) {
	f.Do(func(channel *amqp091.Channel) error { return channel.ExchangeDelete(name, false, false) })
}

// awaitRoute waits until a publish reaches the queue, which it leaves empty.
func (f *fixture) awaitRoute(exchange, key, queue string) {
	f.t.Helper()
	testbroker.Eventually(f.t, exchange+" leads to "+queue, func() bool {
		return f.Try(func(channel *amqp091.Channel) error {
			return channel.ExchangeDeclarePassive(exchange, "direct", true, false, false, false, nil)
		}) == nil
	})
	testbroker.Eventually(f.t, exchange+" leads to "+queue, func() bool {
		f.Publish(exchange, key, order("probe"))
		return f.Depth(queue) > 0
	})
	f.Do(func(channel *amqp091.Channel) error { _, err := channel.QueuePurge(queue, false); return err })
}

func TestADeletedRetryExchangeComesBackWithTheWayHome(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.retryOnceAfter(50 * ms)
		f.waitQueue("50ms")
		f.settings.Topology.RetryExchange = f.Name("retry")
		s := f.start(f.failUntilCall(2))
		f.deleteExchange(f.settings.Topology.RetryExchange)
		f.send(numbered(20)...)
		f.await(recoverer.Handled, 20)
		assert.NotEmpty(t, f.logged("is declared again"))
		s.awaitRecovery()
	})
}

func TestADeletedDeadLetterExchangeComesBackWhileNothingIsParked(t *testing.T) {
	onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
		s := f.start(succeed)
		dead := f.settings.Topology.DeadLetter
		f.deleteExchange(dead.Exchange)
		f.awaitRoute(dead.Exchange, dead.RoutingKey, dead.Queue)
		assert.NotEmpty(t, f.logged(dead.Exchange))
		assert.NoError(t, s.rabbit.Health())
	})
}

func TestARemovedBindingComesBackWhileNothingIsParked(t *testing.T) {
	f := on(t, spillways)
	f.start(succeed)
	dead := f.settings.Topology.DeadLetter
	f.Do(func(channel *amqp091.Channel) error {
		return channel.QueueUnbind(dead.Queue, dead.RoutingKey, dead.Exchange, nil)
	})
	f.awaitRoute(dead.Exchange, dead.RoutingKey, dead.Queue)
}

func TestWhatMayNotBeDeclaredAgainShowsInHealthUntilItIsBack(t *testing.T) {
	onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
		require.NoError(t, f.initialize())
		f.settings.Topology.Declare = false
		s := f.start(succeed)
		dead := f.settings.Topology.DeadLetter
		f.deleteExchange(dead.Exchange)
		s.awaitIllness(dead.Queue, dead.Exchange, "topology.declare")
		f.Bind(dead.Exchange, "direct", dead.RoutingKey, dead.Queue)
		s.awaitRecovery()
		assert.Len(t, f.logged("Cannot keep the topology whole"), 1)
	})
}

func TestARetryExchangeThatWouldMultiplyMessagesIsRefusedByName(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.retryOnceAfter(10 * ms)
		f.waitQueue("10ms")
		sibling := f.Name("sibling")
		f.DeclareQueue(sibling, nil)
		for _, kind := range []string{"fanout", "headers"} {
			f.settings.Topology.RetryExchange = f.Name(kind)
			f.Bind(f.Name(kind), kind, "", sibling)
			err := f.initialize()
			require.ErrorContains(t, err, f.Name(kind))
			require.ErrorContains(t, err, "only a direct exchange")
		}

		f.settings.Topology.RetryExchange = f.Name("topic")
		f.Bind(f.Name("topic"), "topic", sibling, sibling)
		f.start(fail)
		f.send(order("one"))
		f.Take(f.errorQueue, 1)
		assert.Len(t, f.callsOf("one"), 2)
		assert.Zero(t, f.Depth(sibling))
	})
}

func TestAWaitQueueThatWouldLoseMessagesIsRefusedByName(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(table){
		"another wait":        func(arguments table) { arguments["x-message-ttl"] = 1 },
		"no way home":         func(arguments table) { delete(arguments, "x-dead-letter-routing-key") },
		"an expiry":           func(arguments table) { arguments["x-expires"] = 60_000 },
		"classic and endless": func(arguments table) { clear(arguments); arguments["x-max-length"] = 100 },
	} {
		t.Run(name, func(t *testing.T) {
			f := on(t, spillways)
			f.retryOnceAfter(time.Second)
			// The broker cuts its refusals at 255 bytes.
			long := strings.Repeat("long", 15)
			f.queue, f.topic = f.Name(long), f.Name(long)
			waitQueue := f.Name(long + ".wait.1s")
			arguments := table{"x-queue-type": "quorum", "x-message-ttl": 1000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": f.queue}
			change(arguments)
			f.DeclareQueue(waitQueue, arguments)
			assert.ErrorContains(t, f.initialize(), waitQueue)
		})
	}
}

func TestAnExclusiveQueueGetsItsRetriesThroughARetryExchange(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.retryOnceAfter(10 * ms)
		f.waitQueue("10ms")
		f.config.Queue.Exclusive, f.settings.Topology.RetryExchange = true, f.Name("retry")
		s := f.start(f.failUntilCall(2))
		f.send(order("one"))
		assert.Equal(t, 2, f.await(recoverer.Handled, 1)[0].Attempts)
		require.NoError(t, s.rabbit.Health())

		// Only the subscriber's connection could bind the queue again.
		f.deleteExchange(f.Name("retry"))
		f.send(order("two"))
		s.awaitIllness(f.queue, f.Name("retry"), "exclusive")
	})
}

func TestHealthNamesAnExclusiveQueueWhoseRetryExchangeWasDeclaredAgainForAnother(t *testing.T) {
	f := on(t, spillways)
	f.retryOnceAfter(10 * ms)
	f.waitQueue("10ms")
	f.Name("other.wait.10ms")
	f.config.Queue.Exclusive, f.settings.Topology.RetryExchange = true, f.Name("retry")
	s := f.start(fail)
	f.send(order("one"))
	f.await(recoverer.Republished, 1)

	f.deleteExchange(f.Name("retry"))
	require.NoError(t, s.subscriber.(message.SubscribeInitializer).SubscribeInitialize(f.Name("other")))
	s.awaitIllness(f.queue, f.Name("retry"), "exclusive")
}

func TestAQueueThatAPolicyDeletesIsReportedAndDeclaredAgain(t *testing.T) {
	onEachVirtualHost(t, bothSubscribers, func(t *testing.T, f *fixture, host *testbroker.VirtualHost) {
		f.retryOnceAfter(time.Hour)
		s := f.start(fail)
		f.send(order("one"))
		f.await(recoverer.Delayed, 1)
		host.SetPolicy("tidy", `\.wait\.|error\.queue`, 0, table{"expires": 500})
		s.awaitIllness(f.waitQueue("1h"), "deleted", "spillway doctor")
		s.awaitIllness(f.errorQueue, "deleted")
		assert.NotEmpty(t, f.logged("Queue has vanished"))

		host.Request(http.MethodDelete, "policies/{vhost}/tidy", nil)
		f.send(order("two"))
		f.await(recoverer.Delayed, 1)
		s.awaitRecoveryIfSlow()
	})
}

func TestAWaitThatAPolicyCutsShortIsReported(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]table{"message-ttl": {"message-ttl": 100}, "drop-head": {"max-length": 1, "overflow": "drop-head"}} {
		t.Run(name, func(t *testing.T) {
			onEachVirtualHost(t, bothSubscribers, func(t *testing.T, f *fixture, host *testbroker.VirtualHost) {
				host.SetPolicy("tidy", `\.wait\.`, 0, policy)
				f.retryOnceAfter(time.Hour)
				s := f.start(fail)
				f.send(numbered(5)...)
				s.awaitIllness(f.queue, "of a wait of 1h", "spillway doctor")
				f.await(recoverer.Republished, 3)
				assert.Len(t, f.logged("A wait was cut short"), 1)
				s.awaitRecoveryIfSlow()
			})
		})
	}
}

// importDefinitions declares the fixture's topology as an operator would.
func (f *fixture) importDefinitions(host *testbroker.VirtualHost) {
	definitions, err := preset.Definitions(f.config, f.settings, []string{f.topic})
	require.NoError(f.t, err)
	host.Request(http.MethodPost, "definitions", json.RawMessage(definitions))
}

func TestDefinitionsShieldTheQueuesFromABroadPolicy(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			onEachVirtualHost(t, onlySpillways, func(t *testing.T, f *fixture, host *testbroker.VirtualHost) {
				host.SetPolicy("tidy", `wait|error|dlx`, 1, table{"expires": 500, "message-ttl": 100, "max-length": 2, "overflow": "drop-head"})
				f.retryOnceAfter(2 * time.Second)
				f.settings.Topology.QueueType, f.settings.Topology.PolicyPriority, f.settings.Topology.Declare = kind, 10, false
				f.importDefinitions(host)
				s := f.start(fail)
				assert.Empty(t, f.logs.Captured()[watermill.ErrorLogLevel], "our own definitions need no warning")
				f.send(numbered(10)...)
				f.await(recoverer.Republished, 10)
				f.assertPaced("0", 2*time.Second)
				s.assertHealthyFor(time.Second)
				f.Take(f.errorQueue, 10)
			})
		})
	}
}

func TestThePolicyThatAWarningSuggestsOutranksACatchAll(t *testing.T) {
	onEachVirtualHost(t, bothSubscribers, func(t *testing.T, f *fixture, host *testbroker.VirtualHost) {
		host.SetPolicy("catch-all", ".*", 1, table{"max-length": 1_000_000})
		f.DeclareQueue(f.queue, table{"x-queue-type": "quorum"})
		require.NoError(t, f.initialize())
		warnings := f.logged("delivery limit")
		require.Len(t, warnings, 1)

		command := regexp.MustCompile(`-p '(.*)' --priority (\d+) --apply-to queues '(.*)' '(.*)' '(\{.*\})'`).FindStringSubmatch(warnings[0])
		require.Equal(t, host.VirtualHost, command[1])
		priority, _ := strconv.Atoi(command[2])
		var definition table
		require.NoError(t, json.Unmarshal([]byte(command[5]), &definition))
		host.SetPolicy(command[3], command[4], priority, definition)

		stale := order("stale")
		stale.Expiration = "1"
		testbroker.Eventually(t, "the broker dead-letters", func() bool {
			f.send(stale)
			return f.Depth(f.deadQueue) > 0
		})
	})
}

//ci:every-broker
func TestAQueueThatItsVirtualHostMakesQuorumGetsTheWarning(t *testing.T) {
	onEachVirtualHost(t, bothSubscribers, func(t *testing.T, f *fixture, host *testbroker.VirtualHost) {
		if !f.AtLeast(3, 11) {
			t.Skip("this broker's virtual hosts have no default queue type")
		}
		host.Request(http.MethodPut, "vhosts/{vhost}", table{"default_queue_type": "quorum"})
		require.NoError(t, f.initialize())
		require.Empty(t, f.logged("delivery limit"), "a new queue has a route")

		f.topic = f.Name("existing")
		f.DeclareQueue(f.topic, nil)
		require.NoError(t, f.initialize())
		f.topic, f.settings.Topology.DeadLetterArguments = f.Name("bare"), false
		require.NoError(t, f.initialize())
		assert.Len(t, f.logged("delivery limit"), 2)
	})
}

func TestTheWarningAboutAnExistingQueueFollowsItsRealArguments(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		arguments table
		warning   string
	}{
		"quorum with no route": {table{"x-queue-type": "quorum", "x-max-length": 100}, "delivery limit"},
		"quorum with a route":  {table{"x-queue-type": "quorum", "x-dead-letter-exchange": "amq.fanout", "x-dead-letter-routing-key": "dead"}, ""},
		"classic with a route": {table{"x-dead-letter-exchange": "amq.fanout", "x-dead-letter-routing-key": "", "x-single-active-consumer": true}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := on(t, spillways)
			f.DeclareQueue(f.queue, c.arguments)
			require.NoError(t, f.initialize())
			warnings := strings.Join(f.logged("set_policy"), "\n")
			assert.Equal(t, c.warning == "", warnings == "", warnings)
			assert.Contains(t, warnings, c.warning)
		})
	}
}
