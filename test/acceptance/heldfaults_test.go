package acceptance

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

func TestFollowersThatCannotBePutAsideUseUpNoDeliveryLimit(t *testing.T) {
	f := on(t, spillways)
	f.DeclareQueue(f.queue, table{"x-queue-type": "quorum", "x-delivery-limit": int64(2)})
	f.config.Connection.Reconnect = quickReconnects()
	b := newBank(f, 10, "ann/0")
	s := b.open()
	f.send(charge("ann", 0))
	f.awaitHeld("ann")

	empty := f.declareFilled(f.followers("ann"), 10)
	f.send(history("ann", 1, 4)...)
	s.awaitIllness("cannot be put aside")
	assert.Never(t, func() bool { return len(f.logged("cannot be put aside")) > 1 }, time.Second, pause, "consuming has started over")

	empty()
	f.awaitFollowers("ann", 3)
	b.broken.Clear()
	f.replayAll(f.errorQueue)
	b.accounts.await(t, 4)
}

func TestParkProbeGetsPastTheLimitOfHeldKeys(t *testing.T) {
	f := on(t, spillways)
	f.settings.DelayedRetry, _ = []time.Duration{time.Hour}, f.waitQueue("1h")
	b := newBank(f, 1, "ann/0", "bob/0")
	s := b.open()
	f.send(charge("ann", 0))
	f.awaitHeld("ann")
	f.send(history("bob", 0, 2)...)
	f.await(recoverer.Paused, 1)
	f.send(history("cy", 0, 50)...)

	s.pauser().ParkProbe("handler")
	b.accounts.await(t, 50)
	f.awaitHeld("ann", "bob")
	f.awaitFollowers("bob", 1)
}

func TestTheCopyOfAUsersRecovererHoldsItsKey(t *testing.T) {
	for _, outcome := range []recoverer.Outcome{recoverer.Republished, recoverer.Delayed} {
		t.Run(string(outcome), func(t *testing.T) {
			f := on(t, spillways)
			copies := make(chan *message.Message, 1)
			f.options = append(f.options, preset.WithRecoverer(recoverer.Func(func(_ context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
				copies <- failure.Message
				return recoverer.Verdict{Outcome: outcome, Destination: "elsewhere"}, nil
			})))
			b := newBank(f, 10, "ann/0")
			b.open()
			f.send(history("ann", 0, 3)...)
			f.awaitFollowers("ann", 2)

			back := amqp091.Publishing{Headers: table{}, Body: []byte("mended")}
			for name, value := range testbroker.Receive(t, copies).Metadata {
				back.Headers[name] = value
			}
			f.send(back)
			b.accounts.await(t, 3)
			f.awaitHeld()
		})
	}
}

func TestACulpritIsAnOrdinaryMessageInAnotherQueue(t *testing.T) {
	for name, partitions := range map[string]int{"as it is": 0, "with partitions": 3} {
		t.Run(name, func(t *testing.T) {
			first := on(t, spillways)
			newBank(first, 10, "ann/0").open()
			first.send(charge("ann", 0))
			marks := first.Take(first.errorQueue, 1)[0].Headers

			second := newFixture(t, spillways, testbroker.Shared(t))
			b := newBank(second, 10, "bob/0")
			if partitions > 0 {
				second.partition(partitions)
			}
			b.open()
			stranger := charge("bob", 1)
			maps.Copy(marks, stranger.Headers)
			stranger.Headers = marks
			second.send(charge("bob", 0), stranger)
			second.awaitFollowers("bob", 1)
		})
	}
}

func TestAHandlerCannotPassOnTheMarkOfACulprit(t *testing.T) {
	f := on(t, spillways)
	b := newBank(f, 10, "ann/0")
	seen := make(chan message.Metadata, 1)
	f.inside = append(f.inside, func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if string(msg.Payload) == "mended" {
				seen <- msg.Metadata
			}
			return h(msg)
		}
	})
	b.open()
	f.send(charge("ann", 0))
	f.awaitHeld("ann")
	f.send(amqp091.Publishing{Headers: f.Take(f.errorQueue, 1)[0].Headers, Body: []byte("mended")}) // As a shovel would.

	metadata := testbroker.Receive(t, seen)
	f.awaitHeld()
	for _, name := range []string{header.HeldIn, header.HeldKey, header.Hold} {
		assert.NotContains(t, metadata, name)
	}
}

func TestARedeliveredFollowerWithoutAnIDDoesNotPassForTheCulprit(t *testing.T) {
	f := on(t, spillways)
	newBank(f, 10)
	payment := func(body string) amqp091.Publishing {
		return amqp091.Publishing{Headers: table{"customer": "ann"}, Body: []byte(body)}
	}
	s := f.start(fail)
	f.send(payment("deposit"))
	f.awaitHeld("ann")
	f.finish(s)

	f.send(payment("withdraw"), payment("deposit"))
	channel, deliveries := f.consumeByHand(f.queue, 2)
	testbroker.Receive(t, deliveries)
	testbroker.Receive(t, deliveries)
	require.NoError(t, channel.Close())

	f.start(func(msg *message.Message) error {
		assert.Fail(t, "a follower has run", "%s", msg.Payload)
		return nil
	})
	f.awaitFollowers("ann", 2)
}

func TestAPartitionHoldsNoKeyThatIsAnothers(t *testing.T) {
	f := on(t, spillways)
	b := newBank(f, 10)
	stranger := f.partition(2)[1-keyhash.Partition(keyhash.Digest("ann"), 2)]
	f.start(func(msg *message.Message) error {
		if msg.UUID == "ann/0" {
			return errDown
		}
		b.add(msg.UUID)
		return nil
	})
	testbroker.Eventually(t, "the partition is there", func() bool { return f.exists(stranger) })

	f.Publish("", stranger, history("ann", 0, 3)...) // As a reader without order-by would.

	b.accounts.await(t, 2)
	f.awaitHeld()
}

func TestDroppingACulpritOnItsWayReleasesItsKey(t *testing.T) {
	drop := func(f *fixture, queue string) {
		f.AwaitDepth(queue, 1)
		report, err := f.openQueue(queue).Drop(f.t.Context(), errorqueue.Selection{All: true}, errorqueue.DropOptions{})
		require.NoError(f.t, err)
		assert.Len(f.t, report.Released, 1)
	}
	t.Run("from its wait queue", func(t *testing.T) {
		f := on(t, spillways)
		f.settings.DelayedRetry = []time.Duration{time.Hour}
		newBank(f, 10, "ann/0").open()
		f.send(charge("ann", 0))
		f.awaitHeld("ann")
		drop(f, f.waitQueue("1h"))
		f.awaitHeld()
	})
	t.Run("after the broker has dead-lettered its replay", func(t *testing.T) {
		f := on(t, spillways)
		b := newBank(f, 10, "ann/0")
		s := b.open()
		f.send(charge("ann", 0))
		f.awaitHeld("ann")
		f.finish(s)
		f.replayAll(f.errorQueue)
		f.Do(func(channel *amqp091.Channel) error {
			replayed, _, err := channel.Get(f.queue, false)
			require.NoError(t, err)
			return replayed.Reject(false)
		})
		drop(f, f.deadQueue)
		b.open()
		f.awaitHeld()
	})
}

func TestASuspectThatNeverComesBackIsReleasedByItsKey(t *testing.T) {
	f := on(t, spillways)
	newBank(f, 10).open()
	f.Publish("", f.Name("work.keys"), amqp091.Publishing{
		Body: fmt.Appendf(nil, `{"hold": {"digest": %q, "key": "ann", "state": "suspect"}}`, keyhash.Digest("suspect 1")),
	})
	f.awaitHeld("ann")
	_, err := f.openQueue(f.errorQueue).ReleaseKey(t.Context(), f.queue, "ann", errorqueue.ReleaseOptions{})
	require.NoError(t, err)
	f.awaitHeld()
}

func TestTheLogTellsOfAHeldKeyWhoseRetryIsGone(t *testing.T) {
	testbroker.Slow(t)
	f := on(t, spillways)
	f.settings.DelayedRetry = []time.Duration{10 * time.Second}
	wait := f.waitQueue("10s")
	s := newBank(f, 10, "ann/0").open()
	f.send(charge("ann", 0))
	f.awaitHeld("ann")
	f.finish(s)
	testbroker.Eventually(t, "the retry is back", func() bool { return f.Depth(wait) == 0 && f.Depth(f.queue) == 1 })
	f.Take(f.queue, 1)

	newBank(f, 10).open()
	f.awaitLogged("waits for a retry that has not come back")
}

func TestASuspectThatWaitsForItsNextAttemptIsNotChargedAnothersCrash(t *testing.T) {
	f := on(t, spillways)
	newBank(f, 10)
	f.settings.CrashLimit, f.settings.Retry.InitialInterval = 2, 2*time.Second
	require.NoError(t, f.initialize())
	f.send(charge("flaky", 0), charge("guilty", 0))

	var handled ledger
	done := make(chan struct{})
	var children sync.WaitGroup
	defer children.Wait()
	defer close(done)
	children.Go(func() {
		for crashed := true; crashed; {
			crashed = f.runChild(&handled, done)
		}
	})
	testbroker.Eventually(t, "both have an outcome", func() bool { return handled.count()+f.Depth(f.errorQueue) == 2 })
	assert.Equal(t, []string{"guilty/0"}, bodiesOf(f.Take(f.errorQueue, f.Depth(f.errorQueue))))
}
