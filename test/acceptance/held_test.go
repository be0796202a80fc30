package acceptance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// bank is a service with held keys, whose handler fails on the messages that are broken.
type bank struct {
	*fixture
	*accounts
	broken sync.Map
}

func newBank(f *fixture, limit int, broken ...string) *bank {
	f.orderByCustomer(4, 20)
	f.probeQuickly()
	f.settings.HoldKeys = limit
	f.Name("work.keys")
	b := &bank{fixture: f, accounts: newAccounts(f.t)}
	for _, id := range broken {
		b.broken.Store(id, nil)
	}
	return b
}

func (b *bank) open() *service {
	return b.start(b.check(func(msg *message.Message) error {
		if _, broken := b.broken.Load(msg.UUID); broken && string(msg.Payload) != "mended" {
			return errDown
		}
		return nil
	}))
}

// history returns a customer's messages from number first up to, and without, end.
func history(customer string, first, end int) (all []amqp091.Publishing) {
	for n := first; n < end; n++ {
		all = append(all, charge(customer, n))
	}
	return all
}

func (f *fixture) followers(customer string) string {
	return f.Name("work.held." + keyhash.Digest(customer))
}

func (f *fixture) awaitFollowers(customer string, n int) {
	f.t.Helper()
	f.followers(customer)
	parking := f.openQueue(f.errorQueue)
	testbroker.Eventually(f.t, fmt.Sprint(n, " messages wait behind ", customer), func() bool {
		held, err := parking.HeldKeys(f.t.Context(), f.queue)
		require.NoError(f.t, err)
		return slices.ContainsFunc(held, func(key errorqueue.HeldKey) bool { return key.Key == customer && key.Behind == n })
	})
}

func (f *fixture) awaitHeld(keys ...string) {
	f.t.Helper()
	parking := f.openQueue(f.errorQueue)
	testbroker.Eventually(f.t, fmt.Sprint("the held keys are ", keys), func() bool {
		held, err := parking.HeldKeys(f.t.Context(), f.queue)
		require.NoError(f.t, err)
		var names []string
		for _, key := range held {
			names = append(names, key.Key)
		}
		return slices.Equal(keys, slices.Sorted(slices.Values(names)))
	})
}

func (f *fixture) replayAll(queue string) {
	f.t.Helper()
	_, err := f.openQueue(queue).Replay(f.t.Context(), errorqueue.Selection{All: true}, errorqueue.ReplayOptions{})
	require.NoError(f.t, err)
}

func TestAParkedMessageHoldsItsKeyUntilItsReplaySucceeds(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		b := newBank(f, 10, "ann/2", "ann/150")
		s := b.open()
		f.send(slices.Concat(history("ann", 0, 200), history("bob", 0, 30))...)
		b.accounts.await(t, 2+30)
		f.awaitFollowers("ann", 197)
		f.AwaitDepth(f.errorQueue, 1)

		// The hold outlives a restart, and a replay that fails.
		s.stop()
		s = b.open()
		f.send(history("ann", 200, 210)...)
		f.replayAll(f.errorQueue)
		f.await(recoverer.Republished, 2)
		f.awaitFollowers("ann", 207)

		// A follower that fails holds the key in its turn.
		b.broken.Delete("ann/2")
		f.replayAll(f.errorQueue)
		b.accounts.await(t, 150+30)
		assert.Equal(t, "ann/150", f.await(recoverer.Republished, 1)[0].Message.UUID)
		f.awaitFollowers("ann", 59)

		// The key's traffic goes on during the release.
		parking := f.openQueue(f.errorQueue)
		var id string
		for parked, err := range parking.Messages(t.Context(), errorqueue.Selection{All: true}) {
			require.NoError(t, err)
			id = parked.ID
		}
		_, err := parking.ReplayEdited(t.Context(), id, []byte("mended"), errorqueue.ReplayOptions{})
		require.NoError(t, err)
		sent := 210
		testbroker.Eventually(t, "the key is released", func() bool {
			f.send(history("ann", sent, sent+5)...)
			sent += 5
			return len(f.logged("A key is released")) > 0
		})
		f.send(history("ann", sent, sent+5)...)
		b.accounts.await(t, sent+5+30)
		f.awaitHeld()
		f.finish(s)
		f.assertDepths(0, 0, 0)
		require.Error(t, f.Try(func(channel *amqp091.Channel) error {
			_, err := channel.QueueDeclarePassive(f.followers("ann"), true, false, false, false, nil)
			return err
		}), "the followers' queue is left behind")
	})
}

func TestADropOrAReleaseLetsTheKeyGoOn(t *testing.T) {
	f := on(t, spillways)
	b := newBank(f, 10, "ann/0", "bob/0")
	s := b.open()
	f.send(slices.Concat(history("ann", 0, 5), history("bob", 0, 5))...)
	f.awaitFollowers("ann", 4)
	f.awaitFollowers("bob", 4)
	b.accounts.mu.Lock()
	b.next["ann"], b.next["bob"] = 1, 1
	b.accounts.mu.Unlock()

	parking := f.openQueue(f.errorQueue)
	_, err := parking.Drop(t.Context(), errorqueue.Selection{Body: "ann/0"}, errorqueue.DropOptions{})
	require.NoError(t, err)
	b.accounts.await(t, 4)
	f.awaitHeld("bob")

	s.stop()
	_, err = parking.ReleaseKey(t.Context(), f.queue, "bob", errorqueue.ReleaseOptions{})
	require.NoError(t, err)
	b.open()
	b.accounts.await(t, 8)
	f.awaitHeld()
}

func TestAMessageThatIsRequeuedForEverHoldsUpOnlyItsKey(t *testing.T) {
	f := on(t, spillways)
	f.settings.Recoverer = preset.Requeue
	b := newBank(f, 10, "ann/2")
	b.open()
	f.send(slices.Concat(history("ann", 0, 40), history("bob", 0, 20), history("cy", 0, 20))...)
	b.accounts.await(t, 42)
	f.awaitFollowers("ann", 37)
	b.broken.Clear()
	b.accounts.await(t, 80)
	f.awaitHeld()
}

func TestTheDelayedRetriesOfAnOrderedMessageOutliveRestarts(t *testing.T) {
	f := on(t, spillways)
	f.settings.Retry.MaxAttempts, f.settings.Retry.MaxRetryAfter = 1, 10*ms
	f.settings.DelayedRetry = []time.Duration{200 * ms, 200 * ms, 200 * ms}
	f.waitQueue("200ms")
	b := newBank(f, 10, "ann/1")
	s := b.open()
	f.send(history("ann", 0, 5)...)
	for range 3 {
		f.await(recoverer.Delayed, 1)
		s.stop()
		s = b.open()
	}
	assert.Equal(t, 4, f.await(recoverer.Republished, 1)[0].Attempts)
	f.awaitFollowers("ann", 3)
	f.awaitHeld("ann")
}

func TestAnOrderedMessageThatKillsTheProcessIsParkedAndHoldsItsKey(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		const limit = 2
		newBank(f, 10)
		f.settings.CrashLimit, f.settings.Topology.QueueType = limit, f.config.Queue.Arguments["x-queue-type"].(string)
		require.NoError(t, f.initialize())
		f.send(slices.Concat(history("bob", 0, 5), history("guilty", 0, 4), history("bob", 5, 30))...)

		var handled ledger
		done, crashes := make(chan struct{}), make(chan int, 1)
		go func() {
			count := 0
			for count <= limit+1 && f.runChild(&handled, done) {
				count++
			}
			crashes <- count
		}()
		handled.await(t, 30)
		f.awaitFollowers("guilty", 3)
		f.awaitHeld("guilty")
		close(done)
		assert.Equal(t, limit+1, testbroker.Receive(t, crashes))
		parked := f.Take(f.errorQueue, 1)[0]
		assert.Equal(t, []any{"guilty/0", "crash"}, []any{string(parked.Body), parked.Headers["spillway-kind"]})
	})
}

func TestTheHandlerPausesAtTheLimitOfHeldKeysUntilOneIsFree(t *testing.T) {
	f := on(t, spillways)
	b := newBank(f, 2, "ann/0", "bob/0", "cy/0")
	b.open()
	f.send(charge("ann", 0), charge("bob", 0))
	f.awaitHeld("ann", "bob")
	f.send(charge("cy", 0))
	require.ErrorContains(t, f.await(recoverer.Paused, 1)[0].Err, "hold-keys of 2")
	f.send(history("dee", 0, 3)...)
	f.awaitCalls("cy/0", 20)
	assert.Zero(t, b.count())
	assert.Equal(t, 2, f.parked())

	b.broken.Delete("ann/0")
	_, err := f.openQueue(f.errorQueue).Replay(t.Context(), errorqueue.Selection{Body: "ann/0"}, errorqueue.ReplayOptions{})
	require.NoError(t, err)
	b.accounts.await(t, 4)
	f.awaitHeld("bob", "cy")
}

func TestAReplayBehindABacklogEndsThePauseAtTheLimitOfHeldKeys(t *testing.T) {
	f := on(t, spillways)
	b := newBank(f, 1, "ann/0", "bob/0")
	b.open()
	f.send(history("ann", 0, 3)...)
	f.awaitFollowers("ann", 2)
	f.send(charge("bob", 0))
	f.await(recoverer.Paused, 1)
	f.send(history("cy", 0, 100)...)

	b.broken.Delete("ann/0")
	f.replayAll(f.errorQueue)
	b.accounts.await(t, 100+3)
	f.awaitHeld("bob")
}

func TestAKeyIsListedAsReplayedUntilItsMessageFailsAgain(t *testing.T) {
	f := on(t, spillways)
	b := newBank(f, 10, "ann/0")
	s := b.open()
	f.send(charge("ann", 0))
	f.awaitHeld("ann")
	parking := f.openQueue(f.errorQueue)
	state := func() string {
		held, err := parking.HeldKeys(t.Context(), f.queue)
		require.NoError(t, err)
		return held[0].State
	}

	s.pauser().Pause("handler")
	f.replayAll(f.errorQueue)
	assert.Equal(t, "replayed", state())
	s.pauser().Resume("handler")
	testbroker.Eventually(t, "the key is parked again", func() bool { return state() == "parked" })
}

func TestAConsumerStartsOverWhenItFindsThatItsKeysHaveASuccessor(t *testing.T) {
	f := on(t, spillways)
	b := newBank(f, 10, "ann/1")
	b.repeats = true
	b.open()
	f.send(charge("ann", 0))
	b.accounts.await(t, 1)

	f.Publish("", f.Name("work.keys"), amqp091.Publishing{Body: []byte(`{"begin": {"index": 0, "of": 0, "id": "successor"}}`)})
	testbroker.Eventually(t, "the consumer has stopped", func() bool { return len(f.logged("Consuming has stopped")) > 0 })
	f.send(history("ann", 1, 4)...)
	f.awaitFollowers("ann", 2)
}

func TestNoKeyIsStrandedWhenHoldKeysIsTurnedOff(t *testing.T) {
	f := on(t, spillways)
	b := newBank(f, 10, "ann/0")
	s := b.open()
	f.send(history("ann", 0, 5)...)
	f.awaitFollowers("ann", 4)
	s.stop()

	f.settings.HoldKeys = 0
	b.open()
	assert.Len(t, f.logged("although hold-keys is off"), 1)
	f.send(history("ann", 5, 8)...)
	f.awaitFollowers("ann", 7)
	b.broken.Clear()
	f.replayAll(f.errorQueue)
	b.accounts.await(t, 8)
	f.awaitHeld()
}

func TestNoKeySkipsAMessageThroughParkingReplaysCutsAndRestarts(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		const total, customers = 600, 6
		proxy, random := f.throughProxy(), rand.New(rand.NewPCG(5, 6))
		b := newBank(f, customers)
		b.repeats = true
		for i := range customers {
			f.followers(fmt.Sprint("c", i))
		}
		var calls atomic.Int32
		open := func() *service {
			return f.start(b.check(func(msg *message.Message) error {
				if calls.Add(1)%40 == 0 {
					return refuse(msg)
				}
				return nil
			}))
		}
		s, parking := open(), f.openQueue(f.deadQueue)
		replayUntil := func(what string, reached func() bool) {
			testbroker.Eventually(t, what, func() bool {
				_, err := parking.Replay(t.Context(), errorqueue.Selection{All: true}, errorqueue.ReplayOptions{})
				require.NoError(t, err)
				return reached()
			})
		}
		for chunk := range slices.Chunk(charges(total, customers), 40) {
			before := calls.Load()
			f.send(chunk...)
			replayUntil("there is progress", func() bool { return calls.Load() > before })
			switch random.IntN(4) {
			case 0:
				proxy.Down()
				proxy.Up()
			case 1:
				s.stop()
				s = open()
			}
		}
		replayUntil("all are handled", func() bool { return b.count() == total })
	})
}

func TestAReplicaWithoutHoldKeysHonoursAKeyThatWasHeldAfterItsStart(t *testing.T) {
	t.Parallel()
	holdAndLeave := func(b *bank, holder *service) {
		b.send(history("ann", 0, 5)...)
		b.awaitFollowers("ann", 4)
		holder.stop()
		b.send(history("ann", 5, 8)...)
	}
	checkHonoured := func(b *bank) {
		b.awaitFollowers("ann", 7)
		assert.Len(b.fixture.t, b.logged("although hold-keys is off"), 1)
		b.broken.Clear()
		b.replayAll(b.errorQueue)
		b.accounts.await(b.fixture.t, 8)
		b.awaitHeld()
	}
	t.Run("as a standby", func(t *testing.T) {
		b := newBank(on(t, spillways), 10, "ann/0")
		holder := b.open()
		b.settings.HoldKeys = 0
		b.open()
		holdAndLeave(b, holder)
		checkHonoured(b)
	})
	t.Run("after a lost connection", func(t *testing.T) {
		b := newBank(on(t, spillways), 0, "ann/0")
		proxy := b.throughProxy()
		b.open()
		proxy.Down()
		b.awaitConsumers(b.queue, 0)
		b.config.Connection.AmqpURI, b.settings.HoldKeys = b.URL, 10
		holdAndLeave(b, b.open())
		proxy.Up()
		checkHonoured(b)
	})
}

//ci:every-broker
func TestTheNextConsumerOfAReleasedKeyBeginsWithItsFirstFollower(t *testing.T) {
	f := on(t, spillways)
	f.settings.DrainTimeout = 0
	b := newBank(f, 10, "ann/0")
	s := b.open()
	f.send(history("ann", 0, 60)...)
	f.awaitFollowers("ann", 59)
	s.stop()
	_, err := f.openQueue(f.errorQueue).ReleaseKey(t.Context(), f.queue, "ann", errorqueue.ReleaseOptions{})
	require.NoError(t, err)

	hang := func(msg *message.Message) error {
		<-msg.Context().Done()
		return msg.Context().Err()
	}
	s = f.start(hang)
	f.awaitCalls("ann/1", 1)
	s.stop()
	// This time all that the service takes has been returned before.
	s = f.start(hang)
	f.awaitCalls("ann/1", 2)
	require.NoError(t, f.Try(func(channel *amqp091.Channel) error {
		next, err := channel.Consume(f.followers("ann"), "", false, false, false, false, nil)
		require.NoError(t, err)
		s.stop()
		assert.Equal(t, "ann/1", string(testbroker.Receive(t, next).Body))
		return nil
	}))
}
