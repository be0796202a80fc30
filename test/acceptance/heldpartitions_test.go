package acceptance

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/recoverer"
)

func TestAPartitionThatChangesHandsMakesNoSuspects(t *testing.T) {
	const together = 4
	f := on(t, spillways)
	f.config.Queue.Arguments = table{"x-queue-type": "quorum"}
	newBank(f, 10)
	f.settings.CrashLimit, f.settings.DrainTimeout = 3, 0
	f.partition(1)
	calls := make(chan string, 2*together)
	first := f.start(func(msg *message.Message) error {
		calls <- msg.UUID
		<-msg.Context().Done()
		return msg.Context().Err()
	})
	for i := range together {
		f.send(charge(fmt.Sprint("c", i), 0))
		testbroker.Receive(t, calls)
	}
	first.stop()

	allRun := make(chan struct{})
	letGo := sync.OnceFunc(func() { close(allRun) })
	defer letGo()
	f.start(func(msg *message.Message) error {
		calls <- msg.UUID
		<-allRun
		return nil
	})
	for range together {
		testbroker.Receive(t, calls)
	}
	letGo()
	f.await(recoverer.Handled, together)
}

func TestHealthReturnsAsSoonAsFollowersCanBePutAsideAgain(t *testing.T) {
	f := on(t, spillways)
	f.settings.Topology.RetryExchange = f.Name("retry")
	b := newBank(f, 10, "ann/0")
	s := b.open()
	f.send(history("ann", 0, 2)...)
	f.awaitFollowers("ann", 1)

	f.Do(func(channel *amqp091.Channel) error {
		return channel.QueueUnbind(f.followers("ann"), f.followers("ann"), f.settings.Topology.RetryExchange, nil)
	})
	f.send(charge("ann", 2))
	f.awaitFollowers("ann", 2)
	require.NotEmpty(t, f.logged("cannot be put aside"))
	f.send(charge("ann", 3))
	f.awaitFollowers("ann", 3)
	require.NoError(t, s.rabbit.Health())
}

//ci:every-broker
func TestAHalfDeclaredQueueOfFollowersIsReplacedOnlyWhileItIsUnproven(t *testing.T) {
	testbroker.Slow(t)
	t.Parallel()
	node := testbroker.Private(t)
	f := newFixture(t, spillways, testbroker.Connect(t, node.URL()))
	f.settings.BrokerTimeout = 6 * time.Second
	b := newBank(f, 10, "ann/0", "bob/0")
	b.repeats = true
	b.open()
	onQueueOf := func(customer, call string) {
		_, err := node.Eval(fmt.Sprintf(`
			{ok, Queue} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>)),
			ok = ra:%s(quorum_queues, amqqueue:get_pid(Queue)).`, f.followers(customer), call))
		require.NoError(t, err)
	}

	// This is what a node leaves that dies in the middle of the declaration.
	f.send(charge("ann", 0))
	f.awaitHeld("ann")
	f.DeclareQueue(f.followers("ann"), table{"x-queue-type": "quorum"})
	onQueueOf("ann", "force_delete_server")
	f.Publish("", f.Name("work.keys"), amqp091.Publishing{
		Body: fmt.Appendf(nil, `{"hold": {"digest": %q, "state": "unproven"}}`, keyhash.Digest("queue "+keyhash.Digest("ann"))),
	})
	f.send(history("ann", 1, 5)...)
	f.send(history("bob", 0, 5)...)
	f.awaitFollowers("bob", 4)

	// A queue that has followers is waited for.
	onQueueOf("bob", "stop_server")
	failures := len(f.logged("cannot be put aside"))
	f.send(charge("bob", 5))
	testbroker.Eventually(t, "the queue has failed", func() bool { return len(f.logged("cannot be put aside")) > failures })
	onQueueOf("bob", "restart_server")

	b.broken.Clear()
	f.replayAll(f.errorQueue)
	b.accounts.await(t, 5+6)
	f.awaitHeld()
}
