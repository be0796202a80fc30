package acceptance

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

var onV2 = []driver{watermills, spillways}

type pauser interface {
	Pause(handler string)
	Resume(handler string)
	ParkProbe(handler string) bool
	Health() error
}

func (s *service) pauser() pauser { return s.rabbit.(pauser) }

// dependency is down until it is brought up.
type dependency struct {
	err     error
	up      atomic.Bool
	refused atomic.Int32
}

func (d *dependency) call(*message.Message) error {
	if d.up.Load() {
		return nil
	}
	d.refused.Add(1)
	return d.err
}

func (d *dependency) awaitRefusals(t *testing.T, n int32) {
	t.Helper()
	testbroker.Eventually(t, "the dependency has been probed", func() bool { return d.refused.Load() >= n })
}

func unavailable() *dependency { return &dependency{err: middleware.Unavailable(errDown)} }

func (f *fixture) probeQuickly() {
	f.settings.Outage.ProbeInterval, f.settings.Outage.MaxProbeInterval = ms, 5*ms
}

func (f *fixture) fill(n int) {
	require.NoError(f.t, f.initialize())
	f.send(numbered(n)...)
}

func (f *fixture) parked() int { return f.Depth(f.errorQueue) + f.Depth(f.deadQueue) }

func TestAnOutagePausesTheBacklogChargesNothingAndKeepsTheOrder(t *testing.T) {
	onEachQueueType(t, onV2, func(t *testing.T, f *fixture) {
		const backlog, probes = 3000, 50
		f.probeQuickly()
		f.prefetchToCount(100)
		f.settings.DelayedRetry = []time.Duration{time.Hour}
		wait := f.waitQueue("1h")
		f.fill(backlog)
		bank := unavailable()
		s := f.start(bank.call)

		paused := f.await(recoverer.Paused, 1)[0]
		assert.Equal(t, []any{"handler", "0"}, []any{paused.Handler, paused.Message.UUID})
		assert.ErrorIs(t, paused.Err, errDown)
		bank.awaitRefusals(t, probes)
		if f.driver.own {
			f.AwaitDepth(f.queue, backlog-1) // The rest is left to other processes.
		}
		assert.NoError(t, s.pauser().Health())
		bank.up.Store(true)

		f.await(recoverer.Resumed, 1)
		for i, event := range f.await(recoverer.Handled, backlog) {
			require.Equal(t, []any{strconv.Itoa(i), 1}, []any{event.Message.UUID, event.Attempts})
		}
		assert.Len(t, f.callsOf("0"), int(bank.refused.Load())+1, "only the first message was the probe")
		f.finish(s)
		f.assertDepths(0, 0, 0)
		assert.Zero(t, f.Depth(wait))
		assert.Len(t, f.logged("Handler paused"), 1)
		assert.Len(t, f.logged("Handler resumed"), 1)
		assert.Empty(t, f.logged("Consuming has"))
	})
}

func TestARunOfPlainErrorsParksOnlyAFewHoweverLongItLasts(t *testing.T) {
	onEachQueueType(t, onV2, func(t *testing.T, f *fixture) {
		const backlog, after, concurrency = 200, 5, 8
		f.probeQuickly()
		f.prefetchToCount(50)
		f.settings.Outage.After = after
		if f.driver.own {
			f.settings.Concurrency = concurrency
		}
		f.fill(backlog)
		bank := &dependency{err: errDown}
		s := f.start(bank.call)
		bank.awaitRefusals(t, backlog+50) // Every message has been the probe.
		parked := f.parked()
		assert.Less(t, parked, after+f.settings.Concurrency)

		bank.up.Store(true)
		f.await(recoverer.Handled, backlog-parked)
		f.finish(s)
		f.assertDepths(0, parked, 0)
		assert.Len(t, f.logged("Handler paused"), 1)
	})
}

func TestPlainErrorsInAnOutageDoNotRunTheBacklogThroughTheWaitQueues(t *testing.T) {
	onEachQueueType(t, onV2, func(t *testing.T, f *fixture) {
		f.probeQuickly()
		f.settings.Outage.After, f.settings.DelayedRetry = 5, []time.Duration{time.Hour}
		wait := f.waitQueue("1h")
		f.fill(100)
		bank := &dependency{err: errDown}
		f.start(bank.call)
		bank.awaitRefusals(t, 60)
		f.AwaitDepth(wait, 4)
		bank.up.Store(true)
		f.await(recoverer.Handled, 96)
	})
}

func TestARunOfBadMessagesEndsParkedWithNobodysHelp(t *testing.T) {
	onEachQueueType(t, onV2, func(t *testing.T, f *fixture) {
		const bad, healthy = 50, 100
		f.probeQuickly()
		f.prefetchToCount(20)
		f.settings.Outage.After = 5
		f.fill(bad + healthy)
		s := f.start(func(msg *message.Message) error {
			if number, _ := strconv.Atoi(msg.UUID); number < bad {
				return errDown
			}
			return nil
		})
		f.await(recoverer.Handled, healthy)
		for _, parked := range f.Take(f.errorQueue, bad) {
			assert.Equal(t, int64(3), parked.Headers["spillway-attempts"])
			assert.NotContains(t, parked.Headers, "spillway-probed-at")
		}
		f.finish(s)
		f.assertDepths(0, 0, 0)
	})
}

func TestNeitherPermanentNorScatteredFailuresPause(t *testing.T) {
	onEachQueueType(t, onV2, func(t *testing.T, f *fixture) {
		const permanent, total = 30, 530
		f.settings.Outage.After, f.settings.Prefetch = 5, 50
		if f.driver.own {
			f.settings.Concurrency = 2
		}
		random, scattered := rand.New(rand.NewPCG(1, 2)), map[string]bool{}
		for len(scattered) < 50 {
			scattered[strconv.Itoa(permanent+random.IntN(total-permanent))] = true
		}
		f.fill(total)
		f.start(func(msg *message.Message) error {
			if number, _ := strconv.Atoi(msg.UUID); number < permanent {
				return refuse(msg)
			} else if scattered[msg.UUID] {
				return errDown
			}
			return nil
		})
		f.await(recoverer.Handled, total-permanent-len(scattered))
		f.AwaitDepth(f.errorQueue, len(scattered))
		f.AwaitDepth(f.deadQueue, permanent)
		assert.Empty(t, f.logged("Handler paused"))
	})
}

func TestRestartsDuringAPauseArePromptAndCostNothing(t *testing.T) {
	onEachQueueType(t, onV2, func(t *testing.T, f *fixture) {
		const backlog = 20
		f.settings.Outage = preset.Outage{ProbeInterval: time.Hour, MaxProbeInterval: time.Hour}
		f.settings.Prefetch, f.settings.DrainTimeout = 10, time.Hour
		f.fill(backlog)
		bank := unavailable()
		for round := range 25 {
			s := f.start(bank.call)
			f.await(recoverer.Paused, 1)
			restart(s, round)
		}
		bank.up.Store(true)
		var done ledger
		f.start(func(msg *message.Message) error {
			assert.Equal(t, 1, middleware.AttemptFromCtx(msg.Context()))
			done.add(msg.UUID)
			return nil
		})
		done.await(t, backlog)
		assert.Zero(t, f.parked())
	})
}

func TestAPauseOutlastsTheConsumerTimeoutAndTheDeliveryLimit(t *testing.T) {
	t.Parallel()
	node := testbroker.Private(t, "consumer_timeout = 300")
	for _, d := range onV2 {
		for _, kind := range []string{"classic", "quorum"} {
			t.Run(d.name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				const backlog = 5
				f := newFixture(t, d, testbroker.Connect(t, node.URL()))
				if kind == "classic" && f.AtLeast(4, 3) {
					t.Skip("only a quorum queue has a consumer timeout")
				}
				f.config.Queue.Arguments = table{"x-queue-type": kind}
				if kind == "quorum" {
					f.config.Queue.Arguments["x-delivery-limit"] = int32(6)
				}
				f.settings.Prefetch = backlog
				f.settings.Outage.ProbeInterval, f.settings.Outage.MaxProbeInterval = 20*ms, 50*ms
				f.fill(backlog)
				var done ledger
				bank := unavailable()
				f.start(func(msg *message.Message) error {
					err := bank.call(msg)
					if err == nil {
						assert.Equal(t, 1, middleware.AttemptFromCtx(msg.Context()))
						done.add(msg.UUID)
					}
					return err
				})
				f.await(recoverer.Interrupted, 9)
				bank.up.Store(true)
				done.await(t, backlog)
				assert.Zero(t, f.parked())
				assert.Len(t, f.logged("Handler paused"), 1)
			})
		}
	}
}

func TestAPausedHandlerHoldsUpNoOther(t *testing.T) {
	onEachQueueType(t, onV2, func(t *testing.T, f *fixture) {
		f.settings.Outage = preset.Outage{ProbeInterval: time.Hour, MaxProbeInterval: time.Hour}
		f.settings.Prefetch = 50
		if f.driver.own {
			f.settings.CrashLimit = 2
			f.Name("work.suspects")
			f.Name("mail.suspects")
		}
		s, mail := f.prepare(), f.Name("mail")
		s.router.AddConsumerHandler("charge", f.queue, s.subscriber, unavailable().call)
		s.router.AddConsumerHandler("mail", mail, s.subscriber, func(msg *message.Message) error {
			if msg.UUID == "7" && len(f.callsOf("7")) == 1 {
				return middleware.Requeue(errDown) // A suspect, which needs all other handlers to be still.
			}
			return nil
		})
		s.run()
		f.send(order("payment"))
		f.await(recoverer.Paused, 1)
		f.Publish("", mail, numbered(200)...)
		f.await(recoverer.Handled, 200)
		assert.Len(t, f.callsOf("payment"), 1)
	})
}

func TestAPauseByHandLastsUntilResume(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		f.settings.Prefetch = 10
		f.fill(30)
		s := f.prepare()
		s.router.AddConsumerHandler("handler", f.topic, s.subscriber, succeed)
		s.pauser().Pause("handler")
		s.pauser().Pause("handler")
		s.run()
		assert.Equal(t, "handler", f.await(recoverer.Paused, 1)[0].Handler)
		if f.driver.own {
			f.await(recoverer.Interrupted, 1)
			f.assertDepths(30, 0, 0)
		} else {
			f.AwaitDepth(f.queue, 20)
		}
		assert.Empty(t, f.callsOf("0"))
		assert.NoError(t, s.pauser().Health())
		assert.False(t, s.pauser().ParkProbe("handler"))

		s.pauser().Resume("handler")
		for i, event := range f.await(recoverer.Handled, 30) {
			assert.Equal(t, strconv.Itoa(i), event.Message.UUID)
		}
		assert.Len(t, f.logged("Handler paused"), 1)
		assert.Len(t, f.logged("Handler resumed"), 1)
	})
}

func TestAMessageThatReportsAnOutageForEverIsNamedAndCanBeParked(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Outage = preset.Outage{ProbeInterval: time.Hour, MaxProbeInterval: time.Hour}
		f.options = append(f.options,
			preset.WithOutageClassifier(middleware.Is(errDown)),
			preset.WithClassifier(func(error) bool { return true }),
		)
		s := f.start(func(msg *message.Message) error {
			if strings.HasPrefix(msg.UUID, "cursed") {
				return errDown
			}
			return nil
		})
		f.send(order("cursed-1"), order("healthy"))
		f.await(recoverer.Paused, 1)
		assert.Contains(t, f.logged("Handler paused")[0], "cursed-1")

		require.True(t, s.pauser().ParkProbe("handler"))
		assert.Equal(t, errDown.Error(), f.Take(f.deadQueue, 1)[0].Headers["x-exception"])
		assert.Equal(t, "healthy", f.await(recoverer.Resumed, 1)[0].Message.UUID)
	})
}

func TestAnotherPubSubsMessageWaitsOutAnOutageInTheProcess(t *testing.T) {
	f := on(t, spillways)
	f.probeQuickly()
	local := gochannel.NewGoChannel(gochannel.Config{}, nil)
	bank := unavailable()
	s := f.prepare()
	s.router.AddConsumerHandler("handler", "local", local, bank.call)
	s.run()
	require.NoError(t, local.Publish("local", message.NewMessage("one", nil), message.NewMessage("two", nil)))
	bank.awaitRefusals(t, 20)
	bank.up.Store(true)
	for _, event := range f.await(recoverer.Handled, 2) {
		assert.Equal(t, 1, event.Attempts)
	}
}

func TestTheRateLimitCountsEveryCall(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.RateLimit, f.settings.Prefetch = 50, 10
		if f.driver.own {
			f.settings.Concurrency = 10
		}
		f.fill(10)
		started := time.Now()
		f.start(func(msg *message.Message) error {
			if middleware.AttemptFromCtx(msg.Context()) == 1 {
				return errors.New("try again")
			}
			return nil
		})
		f.await(recoverer.Handled, 10)
		assert.GreaterOrEqual(t, time.Since(started), 19*time.Second/50)
	})
}

func TestASlowCallDoesNotHoldUpTheEndOfAPause(t *testing.T) {
	f := on(t, spillways)
	f.probeQuickly()
	f.settings.Concurrency, f.settings.Prefetch = 4, 10
	bank, release := unavailable(), make(chan struct{})
	defer close(release)
	s := f.start(func(msg *message.Message) error {
		if msg.UUID == "slow" {
			<-release
			return nil
		}
		return bank.call(msg)
	})
	f.send(order("slow"))
	testbroker.Eventually(t, "the slow call runs", func() bool { return len(f.callsOf("slow")) == 1 })
	f.send(numbered(20)...)
	bank.awaitRefusals(t, 20)
	bank.up.Store(true)
	f.await(recoverer.Handled, 20)

	s.pauser().Pause("handler")
	f.send(order("late"))
	f.awaitUnsettled(2)
	s.pauser().Resume("handler")
	assert.Equal(t, "late", f.await(recoverer.Handled, 1)[0].Message.UUID)
}

func TestAQueueThatExpiresOutlastsAPauseByHand(t *testing.T) {
	f := on(t, spillways)
	const expires = 2 * time.Second
	f.config.Queue.Arguments = table{"x-queue-type": "quorum", "x-expires": int32(expires.Milliseconds())}
	s := f.prepare()
	s.router.AddConsumerHandler("handler", f.topic, s.subscriber, succeed)
	s.pauser().Pause("handler")
	s.run()
	f.send(numbered(5)...)
	time.Sleep(2 * expires)
	s.pauser().Resume("handler")
	f.await(recoverer.Handled, 5)
}

func TestARetryInsideThePresetLeavesAnOutageToIt(t *testing.T) {
	f := on(t, spillways)
	f.probeQuickly()
	f.inside = append(f.inside, middleware.Retry{}.Middleware)
	bank := unavailable()
	f.start(bank.call)
	bank.up.Store(true)
	f.send(order("before"))
	usual := f.await(recoverer.Handled, 1)[0].Attempts

	bank.up.Store(false)
	f.send(order("during"))
	f.await(recoverer.Paused, 1)
	bank.awaitRefusals(t, 5)
	bank.up.Store(true)
	assert.Equal(t, usual, f.await(recoverer.Handled, 1)[0].Attempts)
}

func TestTheRateLimitSavesUpNoCallsWhileTheHandlerIsBusy(t *testing.T) {
	f := on(t, spillways)
	const total, gap = 20, 20 * ms
	f.orderByCustomer(1, total)
	f.settings.RateLimit = float64(time.Second / gap)
	f.fill(total)
	var calls atomic.Int32
	freed := make(chan time.Time, 1)
	f.start(func(*message.Message) error {
		if calls.Add(1) == 2 {
			time.Sleep(total * gap)
			freed <- time.Now()
		}
		return nil
	})
	f.await(recoverer.Handled, total)
	// Two have run, one has had its turn and waits for the place, and one more turn is due by now.
	assert.GreaterOrEqual(t, time.Since(<-freed), (total-4)*gap)
}

func TestAPauseByHandStopsTheIntakeOfMessagesThatAreAckedAhead(t *testing.T) {
	f := on(t, spillways)
	f.settings.Concurrency, f.settings.Prefetch = 4, 10
	f.outside = append(f.outside, stock.InstantAck)
	f.fill(1000)
	s := f.prepare()
	s.router.AddConsumerHandler("handler", f.topic, s.subscriber, func(*message.Message) error { time.Sleep(50 * ms); return nil })
	s.pauser().Pause("handler")
	s.run()
	testbroker.Eventually(t, "the consumer is gone", func() bool { return f.Inspect(f.queue).Consumers == 0 })
	testbroker.Eventually(t, "the backlog is left in the queue", func() bool { return f.Depth(f.queue) > 0 })
}
