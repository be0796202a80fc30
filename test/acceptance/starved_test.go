package acceptance

import (
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

func TestAConsumerThatTheBrokerStopsServingStartsOver(t *testing.T) {
	testbroker.Slow(t)
	t.Parallel()
	node := testbroker.Private(t)
	for name, holdKeys := range map[string]int{"under a lock": 10, "without a lock": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, spillways, testbroker.Connect(t, node.URL()))
			f.settings.Topology.QueueType = "quorum"
			b := newBank(f, holdKeys)
			b.open()
			f.awaitConsumers(f.queue, 1)

			// The queue takes the channel for dead, and the channel knows nothing of that.
			_, err := node.Eval(fmt.Sprintf(`
				Name = rabbit_misc:r(<<"/">>, queue, <<%q>>),
				{ok, Queue} = rabbit_amqqueue:lookup(Name),
				[Channel] = [Pid || Consumer <- ets:tab2list(consumer_created), {Of, Pid, _} <- [element(1, Consumer)], Of =:= Name],
				{ok, _, _} = ra:process_command(amqqueue:get_pid(Queue), {down, Channel, noproc}).`, f.queue))
			require.NoError(t, err)
			f.send(history("ann", 0, 5)...)
			b.accounts.await(t, 5)
			assert.NotEmpty(t, f.logged("sends none"))
		})
	}
}

func TestAStandbyBesideABacklogIsNotTakenForStarved(t *testing.T) {
	testbroker.Slow(t)
	f := on(t, spillways)
	// The config does not tell that the queue has a single active consumer.
	f.DeclareQueue(f.queue, table{"x-queue-type": "quorum", "x-single-active-consumer": true})
	f.settings.Prefetch = 1
	f.send(numbered(5)...)
	proceed := make(chan struct{})
	defer close(proceed)
	f.start(func(*message.Message) error { <-proceed; return nil })
	f.awaitCalls("0", 1)

	f.start(succeed).assertHealthyFor(22 * time.Second)
	assert.Empty(t, f.logged("sends none"))
}
