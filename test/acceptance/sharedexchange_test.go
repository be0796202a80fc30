package acceptance

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
)

// bindWorkQueue has the fixture's config bind the work queue to an exchange, which it declares.
func (f *fixture) bindWorkQueue(exchange, key string) {
	f.config.Exchange.GenerateName = func(string) string { return exchange }
	f.config.Exchange.Type, f.config.Exchange.Durable = "topic", true
	f.config.QueueBind.GenerateRoutingKey = func(string) string { return key }
	other := f.Name("other")
	f.DeclareQueue(other, nil)
	f.Bind(exchange, "topic", "other", other)
}

var versionTwo = []driver{watermills, spillways}

func TestAQueueNamedWithAWildcardIsRefusedOnATopicRetryExchange(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.retryOnceAfter(10 * ms)
		f.topic = f.Name("orders.#")
		f.Name("orders.#.wait.10ms")
		f.settings.Topology.RetryExchange = f.Name("direct")
		require.NoError(t, f.initialize())

		f.DeleteQueue(f.Name("orders.#.wait.10ms"))
		f.settings.Topology.RetryExchange = f.Name("topic")
		f.Bind(f.Name("topic"), "topic", "other", f.errorQueue)
		err := f.initialize()
		require.ErrorContains(t, err, f.Name("topic"))
		require.ErrorContains(t, err, "only a direct exchange")
	})
}

func TestAWorkQueueWhoseBindingWouldCatchItsOwnRetriesIsRefused(t *testing.T) {
	onEach(t, versionTwo, func(t *testing.T, f *fixture) {
		f.retryOnceAfter(10 * ms)
		f.waitQueue("10ms")
		f.settings.Topology.RetryExchange = f.Name("events")
		f.bindWorkQueue(f.Name("events"), "orders.#")
		require.NoError(t, f.initialize())

		f.bindWorkQueue(f.Name("events"), "#")
		require.ErrorContains(t, f.initialize(), "name another topology.retry-exchange")
	})
}

func TestARetryOfOneHandlerThatItsQueuesBindingWouldCatchIsParkedOnce(t *testing.T) {
	onEach(t, versionTwo, func(t *testing.T, f *fixture) {
		patient := f.settings.Policy
		patient.Retry.MaxAttempts, patient.DelayedRetry = 1, []time.Duration{10 * ms}
		f.options = append(f.options, preset.ForHandler("handler", patient))
		f.waitQueue("10ms")
		f.settings.Topology.RetryExchange = f.Name("events")
		f.bindWorkQueue(f.Name("events"), "#")
		s := f.start(fail)
		f.send(order("one"))

		testbroker.Eventually(t, "it is parked", func() bool { return f.Depth(f.errorQueue) > 0 })
		f.finish(s)
		assert.Len(t, f.callsOf("one"), 1)
		assert.NotEmpty(t, f.logged("name another topology.retry-exchange"))
	})
}

func TestAWorkQueueWhoseBindingCatchesParkedMessagesIsWarnedOf(t *testing.T) {
	onEach(t, versionTwo, func(t *testing.T, f *fixture) {
		const warning = "comes back to it"
		f.bindWorkQueue(f.settings.Topology.Error.Exchange, "orders.*")
		require.NoError(t, f.initialize())
		assert.Empty(t, f.logged(warning))

		f.bindWorkQueue(f.settings.Topology.Error.Exchange, "*")
		require.NoError(t, f.initialize())
		assert.Len(t, f.logged(warning), 1)
	})
}
