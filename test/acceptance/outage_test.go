package acceptance

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

// These run in turn on one node, which is slow to start. Watermill's subscriber has a data race when it reconnects, and so sits them out.
func TestTroubleInTheBroker(t *testing.T) {
	t.Parallel()
	node := testbroker.Private(t)
	fixtureOn := func(t *testing.T) *fixture { return newFixture(t, spillways, testbroker.Connect(t, node.URL())) }

	// A node that is killed just after declaring a quorum queue can lose it, so this is declared well before.
	waiting := fixtureOn(t)
	waiting.settings.Retry.MaxAttempts, waiting.settings.DelayedRetry = 1, []time.Duration{2 * time.Second}
	require.NoError(t, waiting.initialize())
	settled := time.After(8 * time.Second)

	t.Run("a handler outlasts the consumer timeout", func(t *testing.T) {
		setTimeout := func(milliseconds string) {
			_, err := node.Eval("application:set_env(rabbit, consumer_timeout, " + milliseconds + ").")
			require.NoError(t, err)
		}
		setTimeout("1000")
		f := fixtureOn(t)
		f.settings.Concurrency, f.settings.DrainTimeout = 2, 0
		if f.AtLeast(4, 3) {
			f.settings.Topology.QueueType = "quorum" // No other type has a consumer timeout.
		}
		late, redelivered := make(chan struct{}), make(chan struct{}, 100)
		s := f.start(func(msg *message.Message) error {
			if len(f.callsOf("slow")) == 1 {
				<-late
				return nil
			}
			redelivered <- struct{}{}
			<-msg.Context().Done()
			return msg.Context().Err()
		})
		setTimeout("1800000") // for the next channel
		f.send(order("slow"))
		testbroker.Receive(t, redelivered)
		close(late)
		f.await(recoverer.Handled, 1)
		assert.NoError(t, s.health())
		s.stop()
		f.assertDepths(1, 0, 0)
		assert.Len(t, f.logged("Consuming has stopped"), 1)
	})

	t.Run("the largest message size is lowered", func(t *testing.T) { testALoweredMessageSize(t, node) })
	t.Run("an ordered queue's leader is silent at a reconnect", func(t *testing.T) { testOrderWithASilentLeader(t, node) })
	t.Run("a restart while the disk stalls repeats no work", func(t *testing.T) { testARestartWhileTheDiskStalls(t, node) })
	t.Run("a memory alarm stops parking", func(t *testing.T) { testAMemoryAlarm(t, node) })

	t.Run("the broker is killed under load", func(t *testing.T) {
		const total = 1500
		f := fixtureOn(t)
		f.settings.Prefetch, f.settings.Concurrency = 50, 8
		require.NoError(t, f.initialize())
		f.send(numbered(total)...)
		<-settled

		waiting.start(func(msg *message.Message) error {
			if middleware.AttemptFromCtx(msg.Context()) == 1 {
				return errDown
			}
			return nil
		})
		waiting.send(order("waiting"))
		waiting.await(recoverer.Delayed, 1)
		var done ledger
		s := f.start(done.work(5 * time.Millisecond))
		done.await(t, 100)

		node.Kill()
		s.awaitHealth(false)
		require.NoError(t, node.Start())
		done.await(t, total)
		s.awaitHealth(true)
		assert.Zero(t, f.Depth(f.errorQueue)+f.Depth(f.deadQueue))
		assert.Equal(t, 2, waiting.await(recoverer.Handled, 1)[0].Attempts)
	})
}
