package acceptance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

func TestAShortConsumerTimeout(t *testing.T) {
	t.Parallel()
	node := testbroker.Private(t, "consumer_timeout = 1000")
	run := func(name string, drivers []driver, test func(*testing.T, *fixture)) {
		for _, d := range drivers {
			t.Run(name+"/"+d.name, func(t *testing.T) {
				t.Parallel()
				f := newFixture(t, d, testbroker.Connect(t, node.URL()))
				f.settings.Prefetch, f.settings.DrainTimeout = 250, 0
				if f.AtLeast(4, 3) {
					f.settings.Topology.QueueType = "quorum" // No other type has a consumer timeout.
				}
				test(t, f)
			})
		}
	}

	// The queue has no dead-letter route, and the config does not tell its limit.
	backlog := func(messages, limit int, each time.Duration) func(*testing.T, *fixture) {
		return func(t *testing.T, f *fixture) {
			f.DeclareQueue(f.queue, table{"x-queue-type": "quorum", "x-delivery-limit": limit})
			f.send(numbered(messages)...)
			var done ledger
			f.start(done.work(each))
			for n := range messages {
				done.await(t, n+1)
			}
			assert.Zero(t, f.Depth(f.errorQueue)+f.Depth(f.deadQueue))
		}
	}
	run("drops nothing of a backlog", bothSubscribers, backlog(40, 4, 200*ms))
	run("drops nothing of a long backlog", bothSubscribers, func(t *testing.T, f *fixture) {
		testbroker.Slow(t)
		backlog(150, 20, 250*ms)(t, f)
	})

	// The slow message is not the first, so that at first it has had only a part of the timeout.
	oneSlow := func(timeout string, slow func(*fixture, *message.Message)) func(*testing.T, *fixture) {
		return func(t *testing.T, f *fixture) {
			f.settings.Retry.MaxAttempts = 2
			require.NoError(t, f.initialize())
			f.send(slices.Concat([]amqp091.Publishing{order("ahead"), order("slow")}, numbered(10))...)
			var done ledger
			s := f.start(func(msg *message.Message) error {
				switch {
				case msg.UUID == "slow":
					slow(f, msg)
					return msg.Context().Err()
				case msg.UUID == "ahead" && len(f.callsOf("ahead")) == 1:
					time.Sleep(700 * ms)
				}
				done.add(msg.UUID)
				return nil
			})
			parked := f.await(recoverer.Republished, 1)[0]
			assert.Equal(t, "slow", parked.Message.UUID)
			require.ErrorContains(t, parked.Err, "consumer timeout of "+timeout)
			done.await(t, 11)
			assert.LessOrEqual(t, len(f.callsOf("slow")), 3)
			assert.NotEmpty(t, f.logged("outlasted the consumer timeout"))
			s.awaitRecovery()
		}
	}
	outlast := func(_ *fixture, msg *message.Message) {
		select {
		case <-time.After(3 * time.Second):
		case <-msg.Context().Done():
		}
	}
	run("parks a message that always outlasts it", drivers, oneSlow("1s", outlast))
	for source, set := range map[string]func(*fixture){
		"the queue's argument":    func(f *fixture) { f.config.Queue.Arguments = table{"x-consumer-timeout": 2000} },
		"the consumer's argument": func(f *fixture) { f.config.Consume.Arguments = table{"x-consumer-timeout": 2000} },
		"a policy": func(f *fixture) {
			_, err := node.Eval(fmt.Sprintf(`ok = rabbit_policy:set(<<"/">>, <<%q>>, <<"^%[1]s$">>, [{<<"consumer-timeout">>, 2000}], 0, <<"queues">>, <<>>).`, f.queue))
			require.NoError(f.t, err)
		},
	} {
		run("parks it also if it comes from "+source, drivers, func(t *testing.T, f *fixture) {
			if !f.AtLeast(4, 3) {
				t.Skip("this version tells its timeout, wherever that comes from")
			}
			set(f)
			oneSlow("2s", outlast)(t, f)
		})
	}
	run("parks it beside a crash limit", onlySpillways, func(t *testing.T, f *fixture) {
		f.settings.CrashLimit = 5
		f.Name("work.suspects")
		oneSlow("1s", outlast)(t, f)
	})
	run("parks a message whose handler never returns", onlySpillways, oneSlow("1s", func(f *fixture, _ *message.Message) { <-f.t.Context().Done() }))

	run("parks only the message that holds up its batch", onlySpillways, testOnlyOneMessageOfABatchIsChargedForTheConsumerTimeout)

	run("shows in health if it leaves Watermill's subscriber waiting for a handler", []driver{watermills}, func(_ *testing.T, f *fixture) {
		released := make(chan struct{})
		s := f.start(func(msg *message.Message) error {
			select {
			case <-released:
			case <-msg.Context().Done():
			}
			return nil
		})
		f.send(order("slow"))
		s.awaitIllness(f.queue, "timed out")
		s.awaitIllness(f.queue, "no consumer")
		close(released)
		s.awaitRecovery()
	})
}

//ci:every-broker
func TestAMessageNearTheDeliveryLimitIsRenewedOnArrival(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.config.Queue.Arguments = table{"x-queue-type": "quorum", "x-delivery-limit": 4}
		require.NoError(t, f.initialize())
		f.send(order("one"))
		for range 4 {
			f.getAndReturn()
		}
		s := f.start(func(msg *message.Message) error {
			delivery, _ := preset.DeliveryFromCtx(msg.Context())
			assert.Empty(t, delivery.Headers["x-delivery-count"])
			return nil
		})
		assert.Equal(t, 1, f.await(recoverer.Handled, 1)[0].Attempts)
		f.finish(s)
		f.assertDepths(0, 0, 0)
	})
}

func TestRestartsOfWatermillsSubscriberNeverUseUpTheDeliveryLimit(t *testing.T) {
	const messages = 20
	f := on(t, watermills)
	f.settings.Prefetch = messages
	f.DeclareQueue(f.queue, table{"x-queue-type": "quorum", "x-delivery-limit": 10})
	f.send(numbered(messages)...)
	for round := range 12 {
		entered := make(chan struct{}, messages)
		s := f.start(func(msg *message.Message) error {
			entered <- struct{}{}
			<-msg.Context().Done()
			return errDown
		})
		testbroker.Receive(t, entered)
		restart(s, round)
	}
	var done ledger
	f.start(done.work(0))
	done.await(t, messages)
}

func TestHealthNamesAMessageThatCannotBeRenewedUntilItIsHandled(t *testing.T) {
	onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
		if !f.requeuesCount() {
			t.Skip("no requeue brings the message near the limit")
		}
		f.config.Queue.Arguments = table{"x-queue-type": "quorum", "x-delivery-limit": 2, "x-max-length": 1, "x-overflow": "reject-publish"}
		full, mended := make(chan struct{}), make(chan struct{})
		s := f.start(func(*message.Message) error {
			if len(f.callsOf("stuck")) == 2 {
				<-full
			}
			select {
			case <-mended:
				return nil
			default:
				return middleware.Requeue(errDown)
			}
		})
		f.send(order("stuck"))
		f.awaitCalls("stuck", 2)
		f.fillUp()
		close(full)
		s.awaitIllness(f.queue, `"stuck"`, "near the delivery limit")
		close(mended)
		s.awaitRecovery()
	})
}
