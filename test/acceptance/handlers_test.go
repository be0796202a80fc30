package acceptance

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// outlet is the publisher of a handler's returned messages.
type outlet struct {
	published chan *message.Message
	err       error
}

func newOutlet(err error) outlet { return outlet{make(chan *message.Message, 1000), err} }

func (o outlet) Close() error { return nil }

func (o outlet) Publish(_ string, messages ...*message.Message) error {
	for _, msg := range messages {
		o.published <- msg
	}
	return o.err
}

func (f *fixture) startWithOutlet(out outlet, handler message.HandlerFunc) *service {
	s := f.prepare()
	s.router.AddHandler("handler", f.topic, s.subscriber, "out", out, handler)
	return s.run()
}

func TestATimeoutIsAFailureAndEachAttemptHasALiveContext(t *testing.T) {
	const timeout = 300 * time.Millisecond
	for name, place := range map[string]func(*fixture){
		"outside": func(f *fixture) { f.outside = append(f.outside, stock.Timeout(timeout)) },
		"inside":  func(f *fixture) { f.inside = append(f.inside, stock.Timeout(timeout)) },
		"setting": func(f *fixture) { f.settings.Retry.AttemptTimeout = timeout },
	} {
		t.Run(name, func(t *testing.T) {
			onEachSubscriber(t, func(t *testing.T, f *fixture) {
				place(f)
				f.start(func(msg *message.Message) error {
					assert.NoError(t, msg.Context().Err())
					<-msg.Context().Done()
					return msg.Context().Err()
				})
				f.send(order("slow"))
				assert.Equal(t, "context deadline exceeded", f.Take(f.errorQueue, 1)[0].Headers["x-exception"])
				assert.Len(t, f.callsOf("slow"), 3)
			})
		})
	}
}

func TestHooksDoNotAdvanceTheBackoff(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Retry.MaxAttempts, f.settings.Retry.InitialInterval, f.settings.Retry.Multiplier = 4, 100*time.Millisecond, 2
		f.options = append(f.options, preset.WithClassifier(middleware.RetryOnly(middleware.Is(errDown))))
		f.start(fail)
		f.send(order("one"))

		var waits []time.Duration
		for event := testbroker.Receive(t, f.events); event.Outcome != recoverer.Republished; event = testbroker.Receive(t, f.events) {
			waits = append(waits, event.Wait)
		}
		require.Equal(t, []time.Duration{100 * time.Millisecond, 200 * time.Millisecond, 400 * time.Millisecond}, waits)
		calls := f.callsOf("one")
		assert.GreaterOrEqual(t, calls[3].Sub(calls[0]), 700*time.Millisecond)
	})
}

func TestAPanicAnywhereStillEndsWithTheMessageParked(t *testing.T) {
	for name, blowUp := range map[string]func(){"panic": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			onEachSubscriber(t, func(t *testing.T, f *fixture) {
				f.options = []preset.Option{
					preset.WithObserver(func(middleware.Event) { blowUp() }),
					preset.WithClassifier(func(error) bool { blowUp(); return true }),
					preset.WithRecoverer(recoverer.Func(func(context.Context, recoverer.Failure) (recoverer.Verdict, error) {
						blowUp()
						return recoverer.Verdict{Outcome: recoverer.Discarded}, nil
					})),
				}
				s := f.start(func(msg *message.Message) error {
					if msg.UUID == "bad" {
						blowUp()
					}
					return nil
				})
				f.send(order("bad"), order("good"))
				f.await(recoverer.Handled, 1)
				f.finish(s)
				f.assertDepths(0, 1, 0)

				headers := f.Take(f.errorQueue, 1)[0].Headers
				assert.Equal(t, "panic", headers["spillway-kind"])
				assert.Contains(t, headers["x-exception-stacktrace"], "handlers_test.go")
				assert.NotContains(t, headers["x-exception"], "goroutine")
				assert.Len(t, f.callsOf("bad"), 3)
			})
		})
	}
}

func TestStackTracesCanBeLeftOut(t *testing.T) {
	f := on(t, watermills)
	f.settings.StackTraces = false
	f.start(func(*message.Message) error { panic("boom") })
	f.send(order("bad"))
	headers := f.Take(f.errorQueue, 1)[0].Headers
	assert.Equal(t, "panic: boom", headers["x-exception"])
	assert.NotContains(t, headers, "x-exception-stacktrace")
}

func TestMessagesReturnedWithAnErrorAreNotPublished(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		out := newOutlet(nil)
		s := f.startWithOutlet(out, func(msg *message.Message) ([]*message.Message, error) { return message.Messages{msg}, errDown })
		f.send(order("one"))
		f.await(recoverer.Republished, 1)
		f.finish(s)
		assert.Empty(t, out.published)
	})
}

func TestBookkeepingDoesNotLeakIntoPublishedMessages(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 1, []time.Duration{10 * time.Millisecond}
		f.waitQueue("10ms")
		out := newOutlet(nil)
		f.startWithOutlet(out, func(msg *message.Message) ([]*message.Message, error) {
			if msg.UUID == "retried" && middleware.AttemptFromCtx(msg.Context()) == 1 {
				return nil, errDown
			}
			if msg.UUID == "retried" {
				return nil, out.Publish("out", msg.Copy())
			}
			return message.Messages{msg}, nil
		})
		f.send(order("retried", table{"trace": "t"}), order("returned", table{"trace": "t", "x-retry-count": int32(1)}))
		for range 2 {
			assert.Equal(t, message.Metadata{"trace": "t"}, testbroker.Receive(t, out.published).Metadata)
		}
	})
}

func TestAFailingPublishOfReturnedMessagesIsPacedAndLosesNothing(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.DeclareQueue(f.queue, table{"x-queue-type": "quorum", "x-delivery-limit": int32(5)})
		out := newOutlet(errDown)
		s := f.startWithOutlet(out, message.PassthroughHandler)
		f.send(order("one"))
		for range 12 {
			testbroker.Receive(t, out.published)
		}
		f.assertPaced("one", pause)
		s.stop()
		testbroker.Eventually(t, "the message is back", func() bool { return f.Depth(f.queue) > 0 })
	})
}

func TestAPublishInsideTheHandlerIsRetriedAndEndsParked(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		out := newOutlet(errDown)
		f.start(func(*message.Message) error { return out.Publish("out", message.NewMessage("receipt", nil)) })
		f.send(order("one"))
		f.Take(f.errorQueue, 1)
		assert.Len(t, out.published, 3)
	})
}

func TestManualModeWaitsForEachKindOfVerdict(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.AcknowledgeMode = preset.AckManual
		held := make(chan *message.Message, 1)
		s := f.start(func(msg *message.Message) error {
			if msg.UUID == "failing" {
				return errDown
			}
			held <- msg
			return nil
		})
		f.send(order("failing"), order("rejected"), order("requeued"))
		assert.True(t, middleware.Reject(testbroker.Receive(t, held), errDown))
		testbroker.Receive(t, held).Nack()
		again := testbroker.Receive(t, held)
		delivery, _ := preset.DeliveryFromCtx(again.Context())
		assert.True(t, delivery.Redelivered)
		again.Ack()
		f.await(recoverer.Handled, 1)
		f.finish(s)
		f.assertDepths(0, 1, 1)
		f.assertPaced("requeued", pause)
	})
}

func TestManualModePublishesWhatAnAckingHandlerReturns(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.AcknowledgeMode = preset.AckManual
		out := newOutlet(nil)
		f.startWithOutlet(out, func(msg *message.Message) ([]*message.Message, error) {
			msg.Ack()
			if !f.driver.own {
				<-msg.Context().Done() // Watermill's subscriber ends it after an ack
			}
			return message.Messages{message.NewMessage("receipt", nil)}, nil
		})
		f.send(numbered(20)...)
		for range 20 {
			assert.Equal(t, "receipt", testbroker.Receive(t, out.published).UUID)
		}
	})
}

func TestManualModeAcksNothingByItself(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.AcknowledgeMode, f.settings.DrainTimeout = preset.AckManual, pause
		returning := make(chan struct{}, 10)
		s := f.start(func(*message.Message) error { returning <- struct{}{}; return nil })
		f.send(order("forgotten"))
		testbroker.Receive(t, returning)
		s.stop()
		f.assertDepths(1, 0, 0)
	})
}

func TestNoneModeAcksFirstWithALiveContextAndBoundedHandlers(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.AcknowledgeMode, f.settings.Prefetch = preset.AckNone, 1
		var running atomic.Int32
		release := make(chan struct{})
		s := f.start(func(msg *message.Message) error {
			assert.EqualValues(t, 1, running.Add(1))
			defer running.Add(-1)
			<-release
			assert.NoError(t, msg.Context().Err())
			return errDown
		})
		f.send(numbered(10)...)
		f.AwaitDepth(f.queue, 8) // the first is acked and running, and the second waits unacked
		close(release)
		f.await(recoverer.Discarded, 10)
		f.finish(s)
		f.assertDepths(0, 0, 0)
		assert.Len(t, f.callsOf("0"), 1)
		assert.Len(t, f.logged("Message discarded"), 10)
	})
}

// seenOnce is a Deduplicator's repository that starts no goroutine.
type seenOnce struct{ keys *sync.Map }

func (s seenOnce) IsDuplicate(_ context.Context, key string) (bool, error) {
	_, seen := s.keys.LoadOrStore(key, nil)
	return seen, nil
}

// Services that do not use the inbox may rely on this arrangement.
func TestDeduplicatorWithAForgettingStepLosesNoRetry(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.Retry.MaxAttempts, f.settings.DelayedRetry = 2, []time.Duration{0}
		seen := seenOnce{new(sync.Map)}
		deduplicator := &stock.Deduplicator{
			KeyFactory: func(msg *message.Message) (string, error) { return msg.UUID, nil },
			Repository: seen,
		}
		forgetFailures := func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) (produced []*message.Message, err error) {
				succeeded := false
				defer func() {
					if !succeeded {
						seen.keys.Delete(msg.UUID)
					}
				}()
				produced, err = h(msg)
				succeeded = err == nil
				return produced, err
			}
		}
		f.inside = []message.HandlerMiddleware{deduplicator.Middleware, forgetFailures}

		var charged atomic.Int32
		f.start(func(msg *message.Message) error {
			switch middleware.AttemptFromCtx(msg.Context()) {
			case 1:
				panic("boom")
			case 2:
				return errDown
			}
			charged.Add(1)
			return nil
		})
		for range 2 {
			f.send(numbered(50)...)
			f.await(recoverer.Handled, 50)
			assert.EqualValues(t, 50, charged.Load())
		}
	})
}

func TestUntrustedTextStaysOnOneLogLine(t *testing.T) {
	f := on(t, spillways)
	f.settings.Recoverer = preset.Requeue
	s := f.start(func(*message.Message) error { return errors.New("bad\n\x1b[2Jlevel=INFO \xff") })
	f.send(order("id\nforged"))
	f.await(recoverer.Requeued, 2)
	s.stop()

	line := f.logged("Message requeued")[0]
	assert.Contains(t, line, `bad\n\x1b[2Jlevel=INFO \xff`)
	assert.Contains(t, line, `id\nforged`)
	for _, entry := range f.logs.Captured()[watermill.ErrorLogLevel] {
		assert.NotContains(t, entry.Err.Error(), "\x1b")
	}
}
