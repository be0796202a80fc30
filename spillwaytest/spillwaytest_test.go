package spillwaytest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
	"github.com/spillway/spillway/spillwaytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("the bank is down")

func returning(err error) message.NoPublishHandlerFunc {
	return func(*message.Message) error { return err }
}

func order() *message.Message { return message.NewMessage("order-7", []byte("7")) }

func kit(options ...preset.Option) spillwaytest.Kit {
	return spillwaytest.Kit{Settings: preset.DefaultSettings(), Options: options}
}

func run(t *testing.T, k spillwaytest.Kit, handler message.NoPublishHandlerFunc) spillwaytest.Result {
	t.Helper()
	result, err := k.RunConsumer(handler, order())
	require.NoError(t, err)
	return result
}

func TestAWaitBeyondMaxRetryAfterParksAtOnce(t *testing.T) {
	throttled := middleware.RetryAfter(errDown, 10*time.Minute)
	assert.Equal(t, spillwaytest.Result{
		Outcome: recoverer.Republished, Err: throttled, Kind: recoverer.Exhausted, Destination: "error.queue", Calls: 1, Attempts: 1,
	}, run(t, kit(), returning(throttled)))
}

func TestWaitsAreTheSameInTheProcessAndInTheBroker(t *testing.T) {
	for _, stateless := range []bool{true, false} {
		k := kit()
		k.Settings.Retry.Stateless, k.Settings.Retry.Multiplier = stateless, 3
		k.Settings.DelayedRetry = []time.Duration{0, time.Hour}
		const s = time.Second
		assert.Equal(t, []time.Duration{s, 3 * s, 0, s, 3 * s, time.Hour, s, 3 * s}, run(t, k, returning(errDown)).Waits)
	}
}

func TestOptionsApplyByHandlerAndQueue(t *testing.T) {
	once := preset.DefaultSettings().Policy
	once.Retry.MaxAttempts = 1
	var observed []recoverer.Outcome
	k := kit(
		preset.WithObserver(func(event middleware.Event) { observed = append(observed, event.Outcome) }),
		preset.ForHandler("mail", once),
		preset.ForHandler("refund", once, preset.WithClassifier(func(err error) bool { return errors.Is(err, errDown) })),
	)
	k.Queue = "orders"
	k.Settings.Topology.Error = preset.Destination{Exchange: "errors", RoutingKey: "{queue}", Queue: "{queue}.errors"}

	for name, want := range map[string][]recoverer.Outcome{
		"charge": {recoverer.Retried, recoverer.Retried, recoverer.Republished},
		"mail":   {recoverer.Republished},
		"refund": {recoverer.Rejected},
	} {
		observed, k.Handler = nil, name
		result := run(t, k, func(msg *message.Message) error {
			assert.Equal(t, name, message.HandlerNameFromCtx(msg.Context()))
			return errDown
		})
		assert.Equal(t, want, observed, name)
		assert.Equal(t, map[bool]string{true: "dlx_queue", false: "orders.errors"}[name == "refund"], result.Destination)
	}

	k.Handler = ""
	_, err := k.RunConsumer(returning(nil), order())
	assert.ErrorContains(t, err, "Kit.Handler")
}

func TestMiddlewareRunsInOrderForEachCall(t *testing.T) {
	var trail string
	note := func(letter string) message.HandlerMiddleware {
		return func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				trail += letter
				return h(msg)
			}
		}
	}
	k := kit()
	k.Middleware = []message.HandlerMiddleware{note("a"), note("b")}
	run(t, k, returning(errDown))
	assert.Equal(t, "ababab", trail)
}

func TestTheCallersMessageIsLeftAsItWas(t *testing.T) {
	type key struct{}
	msg := message.NewMessageWithContext(context.WithValue(t.Context(), key{}, "tenant"), "order-7", []byte("7"))
	msg.Metadata.Set("customer", "ada")
	for range 2 {
		result, err := kit().RunConsumer(func(got *message.Message) error {
			assert.True(t, got.Equals(msg))
			assert.Equal(t, "tenant", got.Context().Value(key{}))
			got.Payload[0], got.Metadata["customer"] = '8', "bob"
			return nil
		}, msg)
		require.NoError(t, err)
		assert.Equal(t, spillwaytest.Result{Outcome: recoverer.Handled, Calls: 1, Attempts: 1}, result)
	}
	assert.Equal(t, "7 ada", string(msg.Payload)+" "+msg.Metadata.Get("customer"))
	assert.True(t, msg.Nack(), "it was acked")
}

func TestAMessageThatNeverSettlesEndsTheRun(t *testing.T) {
	for name, c := range map[string]struct {
		err     error
		change  func(*preset.Settings)
		outcome recoverer.Outcome
	}{
		"requeue":          {middleware.Requeue(errDown), func(*preset.Settings) {}, recoverer.Requeued},
		"requeue in order": {middleware.Requeue(errDown), func(s *preset.Settings) { s.OrderBy = "customer" }, recoverer.Requeued},
		"retry off":        {errDown, func(s *preset.Settings) { s.Retry.Enabled = false }, recoverer.Requeued},
		"recoverer":        {errDown, func(s *preset.Settings) { s.Recoverer = preset.Requeue }, recoverer.Requeued},
		"unavailable":      {middleware.Unavailable(errDown), func(*preset.Settings) {}, recoverer.Paused},
		"failing probes":   {errDown, func(s *preset.Settings) { s.Outage.After = 1 }, recoverer.Paused},
	} {
		t.Run(name, func(t *testing.T) {
			k := kit()
			c.change(&k.Settings)
			result, err := k.RunConsumer(returning(c.err), order())
			require.ErrorIs(t, err, spillwaytest.ErrUnsettled)
			assert.ErrorContains(t, err, string(c.outcome)+" for: the bank is down")
			assert.Equal(t, c.outcome, result.Outcome)
			assert.ErrorIs(t, result.Err, errDown)
			assert.Greater(t, result.Calls, 1000)
		})
	}
}

func TestAPolicyOfManyAttemptsIsNotTakenForEndless(t *testing.T) {
	k := kit()
	k.Settings.Retry.MaxAttempts = 1500
	assert.Equal(t, 1500, run(t, k, returning(errDown)).Attempts)
}

func TestAMessageWithoutAKeyNeverReachesTheHandler(t *testing.T) {
	k := kit(preset.WithOrderBy(func(*message.Message) string { panic("no customer") }))
	result := run(t, k, returning(nil))
	assert.Equal(t, []any{recoverer.Rejected, recoverer.Undecodable, 0}, []any{result.Outcome, result.Kind, result.Calls})

	k.Settings.PoisonRecoverer = preset.Requeue
	_, err := k.RunConsumer(returning(nil), order())
	assert.ErrorIs(t, err, spillwaytest.ErrUnsettled)
}

func TestManualModeWaitsForAVerdictButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := kit()
		k.Settings.AcknowledgeMode = preset.AckManual
		assert.Equal(t, recoverer.Handled, run(t, k, func(msg *message.Message) error {
			time.AfterFunc(time.Second, func() { msg.Ack() })
			return nil
		}).Outcome)

		_, err := k.RunConsumer(returning(nil), order())
		require.ErrorIs(t, err, spillwaytest.ErrUnsettled)
		assert.ErrorContains(t, err, "no verdict")
	})
}

func TestAnAttemptTimeoutTakesNoTimeUnderSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := kit()
		k.Settings.Retry.AttemptTimeout = time.Hour
		result := run(t, k, func(msg *message.Message) error {
			<-msg.Context().Done()
			return msg.Context().Err()
		})
		assert.Equal(t, 3, result.Attempts)
		assert.ErrorIs(t, result.Err, context.DeadlineExceeded)
	})
}

func TestTheRunEndsWithTheMessagesContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		result, err := kit().RunConsumer(func(msg *message.Message) error {
			<-msg.Context().Done()
			return msg.Context().Err()
		}, message.NewMessageWithContext(ctx, "order-7", nil))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, spillwaytest.Result{Calls: 1}, result)
	})
}

func TestABatchOfOneDoesNotWait(t *testing.T) {
	handler := middleware.Batch{Size: 100, Wait: time.Hour}.Handler(func(context.Context, []*message.Message) error { return errDown })
	assert.Equal(t, 3, run(t, kit(), handler).Attempts)
}

func TestBadInputIsAnError(t *testing.T) {
	_, err := spillwaytest.Kit{}.RunConsumer(returning(nil), order())
	require.ErrorContains(t, err, "invalid settings")
	_, err = kit().RunConsumer(nil, order())
	require.ErrorContains(t, err, "needs a handler")
	_, err = kit().RunConsumer(returning(nil), nil)
	require.ErrorContains(t, err, "and a message")
}
