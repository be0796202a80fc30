package acceptance

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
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

func TestAnUnsettledMessageHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	interruptions := map[string]func(*fixture, *service, *dependency){
		"pause": func(f *fixture, s *service, _ *dependency) {
			s.pauser().Pause("handler")
			f.send(order("probe"))
			f.AwaitDepth(f.queue, 1)
			s.pauser().Resume("handler")
		},
		"outage": func(f *fixture, _ *service, bank *dependency) {
			bank.up.Store(false)
			f.send(order("probe"))
			bank.awaitRefusals(f.t, 20)
			bank.up.Store(true)
		},
	}
	for name, interrupt := range interruptions {
		t.Run(name, func(t *testing.T) {
			onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
				f.settings.AcknowledgeMode, f.settings.Concurrency, f.settings.Prefetch = preset.AckManual, 4, 20
				f.probeQuickly()
				bank, kept := unavailable(), make(chan *message.Message, 1)
				bank.up.Store(true)
				var done ledger
				s := f.start(func(msg *message.Message) error {
					if msg.UUID == "long job" {
						kept <- msg
						return nil
					}
					err := bank.call(msg)
					if err == nil && msg.Ack() && msg.UUID != "probe" {
						done.add(msg.UUID)
					}
					return err
				})
				f.send(order("long job"))
				long := testbroker.Receive(t, kept)

				interrupt(f, s, bank)
				f.send(numbered(100)...)
				done.await(t, 100)

				require.NoError(t, long.Context().Err())
				long.Ack()
				f.finish(s)
				f.assertDepths(0, 0, 0)
				assert.Len(t, f.callsOf("long job"), 1)
			})
		})
	}
}

func TestAPauseMakesNoSuspects(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		f.settings.CrashLimit, f.settings.Concurrency, f.settings.Prefetch = 3, 4, 100
		f.Name("work.suspects")
		f.fill(100)
		var done ledger
		var suspects atomic.Int32
		paused := make(chan struct{})
		s := f.start(func(msg *message.Message) error {
			if delivery, _ := preset.DeliveryFromCtx(msg.Context()); delivery.Redelivered {
				suspects.Add(1)
			}
			done.add(msg.UUID)
			<-paused
			return nil
		})
		done.await(t, 4)
		s.pauser().Pause("handler")
		close(paused)
		f.awaitConsumers(f.queue, 0)
		s.pauser().Resume("handler")
		done.await(t, 100)
		f.finish(s)
		assert.Zero(t, suspects.Load())
		f.assertDepths(0, 0, 0)
	})
}

// The wait is far longer than a test's patience.
func TestABatchDoesNotSitOutItsWaitWhileMessagesWaitForIt(t *testing.T) {
	t.Parallel()
	handler := func(done *ledger) message.NoPublishHandlerFunc {
		return middleware.Batch{Size: 100, Wait: time.Hour}.Handler(func(_ context.Context, msgs []*message.Message) error {
			for _, msg := range msgs {
				done.add(msg.UUID)
			}
			return nil
		})
	}
	t.Run("behind its key", func(t *testing.T) {
		f := on(t, spillways)
		f.orderByCustomer(1, 250)
		var done ledger
		f.start(handler(&done))
		f.send(charges(21, 1)...)
		done.await(t, 20)
	})
	t.Run("in its partition", func(t *testing.T) {
		f := on(t, spillways)
		f.orderByCustomer(1, 10)
		f.partition(2)
		var done ledger
		f.start(handler(&done))
		for customer := range 40 {
			f.send(charge(fmt.Sprint("c", customer), 0))
		}
		// Each partition's last few are too few to fill its prefetch.
		testbroker.Eventually(t, "the full batches have run", func() bool { return done.count() >= 32 })
	})
	t.Run("after a pause", func(t *testing.T) {
		f := on(t, spillways)
		f.settings.Prefetch = 250
		var done ledger
		s := f.start(handler(&done))
		f.send(order("first"))
		f.awaitUnsettled(1)
		s.pauser().Pause("handler")
		f.awaitConsumers(f.queue, 0)
		f.send(numbered(200)...)
		s.pauser().Resume("handler")
		done.await(t, 200)
	})
}

func testOnlyOneMessageOfABatchIsChargedForTheConsumerTimeout(t *testing.T, f *fixture) {
	f.settings.Retry.MaxAttempts = 2
	require.NoError(t, f.initialize())
	f.send(slices.Insert(numbered(19), 7, order("slow"))...)
	var done ledger
	f.start(middleware.Batch{Size: 20, Wait: 100 * ms}.Handler(func(ctx context.Context, msgs []*message.Message) error {
		if slices.ContainsFunc(msgs, func(msg *message.Message) bool { return msg.UUID == "slow" }) {
			<-ctx.Done()
			return ctx.Err()
		}
		for _, msg := range msgs {
			done.add(msg.UUID)
		}
		return nil
	}))
	assert.Equal(t, "slow", f.await(recoverer.Republished, 1)[0].Message.UUID)
	done.await(t, 19)
	f.AwaitDepth(f.errorQueue, 1)
}

func TestNoBatchMemberIsChargedForAnotherSubscribersConnection(t *testing.T) {
	f := on(t, spillways)
	f.settings.Retry.MaxAttempts, f.settings.Prefetch = 1, 20
	other := f.Name("other")
	proxy, config := testbroker.NewProxy(t, f.URL), f.config
	config.Connection.AmqpURI = proxy.URL

	entered, cut := make(chan struct{}, 100), make(chan struct{})
	var done ledger
	handler := middleware.Batch{Size: 10, Wait: 300 * ms}.Handler(func(ctx context.Context, msgs []*message.Message) error {
		entered <- struct{}{}
		if msgs[0].UUID == "lost" && len(f.callsOf("lost")) == 1 {
			<-ctx.Done()
		}
		<-cut
		for _, msg := range msgs {
			if ctx.Err() == nil {
				done.add(msg.UUID)
			}
		}
		return ctx.Err()
	})
	s := f.prepare()
	unlucky, err := preset.New(config, f.settings, f.logs)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unlucky.Close() })
	itsSubscriber, err := unlucky.NewSubscriber()
	require.NoError(t, err)
	s.router.AddConsumerHandler("handler", f.topic, s.subscriber, handler)
	s.router.AddConsumerHandler("unlucky", other, itsSubscriber, handler)
	s.run()

	f.Publish("", other, order("lost"))
	f.awaitCalls("lost", 1)
	f.send(numbered(9)...)
	testbroker.Receive(t, entered)
	proxy.Down()
	close(cut)
	proxy.Up()
	done.await(t, 10)
	assert.Zero(t, f.parked())
}

func TestAnAckedDeliveryWhoseOutputFailsHasOneOutcome(t *testing.T) {
	onEach(t, bothSubscribers, func(t *testing.T, f *fixture) {
		f.settings.AcknowledgeMode = preset.AckManual
		s := f.startProducing(f.Name("missing"), ackAndIssueReceipt)
		f.send(order("payment"))
		f.AwaitDepth(f.errorQueue, 1)
		f.finish(s)
		var outcomes []recoverer.Outcome
		for len(f.events) > 0 {
			if event := <-f.events; event.Outcome != recoverer.Retried {
				outcomes = append(outcomes, event.Outcome)
			}
		}
		assert.Equal(t, []recoverer.Outcome{recoverer.Republished}, outcomes)
	})
}

func TestAnotherKeysFirstMessageProbesForAnOrderedQueue(t *testing.T) {
	f := on(t, spillways)
	f.orderByCustomer(1, 100)
	f.probeQuickly()
	f.settings.Outage.After = 2
	require.NoError(t, f.initialize())
	f.send(slices.Concat([]amqp091.Publishing{charge("bad1", 0), charge("bad2", 0), charge("bad3", 0)}, charges(20, 2))...)
	a := newAccounts(t)
	s := f.start(a.check(func(msg *message.Message) error {
		if strings.HasPrefix(msg.UUID, "bad") {
			return errDown
		}
		return nil
	}))
	f.await(recoverer.Paused, 1)
	a.await(t, 20)
	// With no success after its failure as a probe, a bad message may still be the dependency's fault.
	testbroker.Eventually(t, "the bad messages are parked", func() bool {
		handled := a.count()
		f.send(charge("good", handled-20))
		a.await(t, handled+1)
		return f.parked() == 3
	})
	f.finish(s)
	f.assertDepths(0, 3, 0)
}

func TestWhatHasNoEffectSaysSoAndNothingFalseIsLogged(t *testing.T) {
	f := on(t, spillways)
	f.settings.Queues = map[string]preset.QueueSettings{f.queue: {OrderBy: "customer"}}
	f.settings.Retry.Stateless, f.settings.DrainTimeout, f.settings.CrashLimit = false, 0, 2
	s := f.start(succeed)
	s.pauser().Pause("typo")
	f.send(charges(3, 1)...)
	f.await(recoverer.Handled, 3)
	f.finish(s)

	assert.Len(t, f.logged("retry.stateless"), 1)
	assert.Len(t, f.logged("crash limit has no effect"), 1)
	assert.Len(t, f.logged("No message has reached a handler of this name"), 1)
	assert.Empty(t, f.logged("Handler paused"))
	assert.Empty(t, f.logged("still running"))
}

func TestAnOrderedReplicaThatConnectsLateGetsItsPartitions(t *testing.T) {
	f := on(t, spillways)
	b := newBranches(f)
	f.partition(2)
	b.open()
	b.awaitShares(2)

	proxy := f.throughProxy()
	proxy.Down()
	f.settings.LazyConnect = true
	b.open()
	proxy.Up()
	b.awaitShares(1, 1)
	b.settle()
}

func TestTheLogTellsOfOrderedProbesOfSeveralKeysThatFillThePrefetch(t *testing.T) {
	f := on(t, spillways)
	f.orderByCustomer(1, 3)
	f.probeQuickly()
	f.settings.Outage.After = 1
	f.start(fail)
	f.send(slices.Concat(history("ann", 0, 2), history("bob", 0, 2))...)
	f.awaitLogged("cannot make way")
}

func TestTheLogTellsOfAnOrderedProbeThatNoOtherKeyCanPass(t *testing.T) {
	f := on(t, spillways)
	f.orderByCustomer(1, 3)
	f.probeQuickly()
	f.settings.Outage.After = 1
	var done ledger
	s := f.start(func(msg *message.Message) error {
		if msg.UUID == "ann/0" {
			return errDown
		}
		done.add(msg.UUID)
		return nil
	})
	f.send(history("ann", 0, 5)...)
	f.awaitLogged("cannot make way")
	s.pauser().ParkProbe("handler")
	done.await(t, 4)
}
