package acceptance

import (
	"strconv"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

func TestAProbeThatIsRequeuedDoesNotKeepItsHandlerPaused(t *testing.T) {
	for name, failure := range map[string]error{"by the handler": middleware.Requeue(errDown), "by the recoverer": errDown} {
		t.Run(name, func(t *testing.T) {
			onEachQueueType(t, onV2, func(t *testing.T, f *fixture) {
				const backlog = 10
				f.probeQuickly()
				f.settings.Prefetch, f.settings.Recoverer = 5, preset.Requeue
				f.fill(backlog)
				bank := unavailable()
				f.start(func(msg *message.Message) error {
					if err := bank.call(msg); err != nil || msg.UUID != "0" {
						return err
					}
					return failure
				})
				bank.awaitRefusals(t, 5)
				if f.driver.own {
					f.AwaitDepth(f.queue, backlog-1)
				}
				bank.up.Store(true)
				f.await(recoverer.Handled, backlog-1)
			})
		})
	}
}

func TestBadMessagesOfAHighPriorityMakeWayForOtherProbesAndKeepTheirPriority(t *testing.T) {
	onEach(t, onV2, func(t *testing.T, f *fixture) {
		const bad, healthy, priority = 10, 10, 9
		f.probeQuickly()
		f.settings.Outage.After, f.settings.Prefetch = 2, 1
		f.config.Queue.Arguments = table{"x-queue-type": "classic", "x-max-priority": priority}
		require.NoError(t, f.initialize())
		messages := numbered(bad + healthy)
		for i := range bad {
			messages[i].Priority = priority
		}
		f.send(messages...)

		s := f.start(func(msg *message.Message) error {
			if number, _ := strconv.Atoi(msg.UUID); number >= bad {
				return nil
			}
			delivery, _ := preset.DeliveryFromCtx(msg.Context())
			assert.EqualValues(t, priority, delivery.Priority)
			return errDown
		})
		f.await(recoverer.Handled, healthy)
		for _, parked := range f.Take(f.errorQueue, bad) {
			assert.EqualValues(t, priority, parked.Priority)
			assert.NotContains(t, parked.Headers, "spillway-priority")
		}
		f.finish(s)
		f.assertDepths(0, 0, 0)
	})
}

func TestAProbeThatCannotMakeWayIsNamed(t *testing.T) {
	onEach(t, onV2, func(t *testing.T, f *fixture) {
		f.probeQuickly()
		f.settings.Outage.After = 1
		f.config.Queue.Arguments = table{"x-queue-type": "classic", "x-max-length": 3, "x-overflow": "reject-publish"}
		require.NoError(t, f.initialize())
		full := make(chan struct{})
		s := f.start(func(msg *message.Message) error {
			if msg.UUID != "bad" {
				return nil
			}
			<-full
			return errDown
		})
		f.send(order("bad"))
		f.awaitUnsettled(1)
		healthy := f.fillUp()
		close(full)

		testbroker.Eventually(t, "the log names the probe", func() bool { return len(f.logged("cannot make way")) > 0 })
		assert.Contains(t, f.logged("cannot make way")[0], "message_uuid:bad")
		require.True(t, s.pauser().ParkProbe("handler"))
		f.await(recoverer.Handled, healthy)
		f.finish(s)
		f.assertDepths(0, 0, 1)
	})
}

func TestARequeuedProbeThatCannotMakeWayIsNamed(t *testing.T) {
	f := on(t, spillways)
	f.probeQuickly()
	f.config.Queue.Arguments = table{"x-queue-type": "classic", "x-max-length": 3, "x-overflow": "reject-publish"}
	bank := unavailable()
	s := f.start(func(msg *message.Message) error {
		if err := bank.call(msg); err != nil || msg.UUID != "bad" {
			return err
		}
		return middleware.Requeue(errDown)
	})
	f.send(order("bad"))
	bank.awaitRefusals(t, 5)
	healthy := f.fillUp()
	bank.up.Store(true)

	testbroker.Eventually(t, "the log names the probe", func() bool { return len(f.logged("cannot make way")) > 0 })
	assert.Contains(t, f.logged("cannot make way")[0], "message_uuid:bad")
	require.True(t, s.pauser().ParkProbe("handler"))
	f.await(recoverer.Handled, healthy)
	assert.Equal(t, 1, f.parked())
}

func TestProbesKeepTheWaitThatAnErrorAsksFor(t *testing.T) {
	onEach(t, onV2, func(t *testing.T, f *fixture) {
		const wait = 100 * ms
		f.probeQuickly()
		f.settings.Outage.After = 1
		f.fill(1)
		bank := &dependency{err: middleware.RetryAfter(errDown, wait)}
		f.start(bank.call)
		bank.awaitRefusals(t, 4)
		bank.up.Store(true)
		f.await(recoverer.Handled, 1)
		f.assertPaced("0", wait)
	})
}
