package middleware_test

import (
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/spillway/spillway/middleware"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var errDown = errors.New("the bank is down")

func consume(handler func(*message.Message) error) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) { return nil, handler(msg) }
}

func returning(err error) message.HandlerFunc {
	return consume(func(*message.Message) error { return err })
}

func newMessage() *message.Message { return message.NewMessage("one", []byte("payload")) }

// waitsOf returns the time that passes after each call of a handler that returns err, the last call included.
func waitsOf(t *testing.T, retry middleware.Retry, err error) (waits []time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		var calls []time.Time
		_, got := retry.Middleware(consume(func(*message.Message) error {
			calls = append(calls, time.Now())
			return err
		}))(newMessage())
		require.ErrorIs(t, got, errDown)
		for i, next := range append(calls[1:], time.Now()) {
			waits = append(waits, next.Sub(calls[i]))
		}
	})
	return waits
}

func TestWaits(t *testing.T) {
	doubling := middleware.Retry{MaxAttempts: 4, InitialInterval: 100 * ms, Multiplier: 2, Observer: func(middleware.Event) {}}
	capped := doubling
	capped.MaxInterval = 250 * ms
	for name, c := range map[string]struct {
		retry middleware.Retry
		err   error
		want  []time.Duration
	}{
		"zero value":              {middleware.Retry{}, errDown, []time.Duration{0, 0, 0}},
		"doubling":                {doubling, errDown, []time.Duration{100 * ms, 200 * ms, 400 * ms, 0}},
		"capped":                  {capped, errDown, []time.Duration{100 * ms, 200 * ms, 250 * ms, 0}},
		"retry after":             {doubling, middleware.RetryAfter(errDown, 300*ms), []time.Duration{300 * ms, 300 * ms, 400 * ms, 0}},
		"retry after, over a cap": {capped, middleware.RetryAfter(errDown, time.Minute), []time.Duration{time.Minute, time.Minute, time.Minute, 0}},
		"retry after, too long":   {doubling, middleware.RetryAfter(errDown, time.Hour), []time.Duration{0}},
		"permanent":               {doubling, middleware.Permanent(errDown), []time.Duration{0}},
		"requeue":                 {doubling, middleware.Requeue(errDown), []time.Duration{0}},
		"discard":                 {doubling, middleware.Discard(errDown), []time.Duration{0}},
	} {
		assert.Equal(t, c.want, waitsOf(t, c.retry, c.err), name)
	}
}

func TestJitterSpreadsWaitsWithinItsBoundsAndUnderTheCap(t *testing.T) {
	retry := middleware.Retry{MaxAttempts: 500, InitialInterval: time.Second, MaxInterval: 1200 * ms, Jitter: 0.5}
	waits := waitsOf(t, retry, errDown)[:499]
	assert.InDelta(t, 550*ms, slices.Min(waits), float64(50*ms))
	assert.Equal(t, 1200*ms, slices.Max(waits))
}

func TestEachAttemptGetsTheMessageAsDeliveredAndItsNumber(t *testing.T) {
	calls := 0
	msg := newMessage()
	_, err := middleware.Retry{}.Middleware(consume(func(msg *message.Message) error {
		calls++
		assert.Equal(t, calls, middleware.AttemptFromCtx(msg.Context()))
		assert.True(t, msg.Equals(newMessage()))
		clear(msg.Payload)
		msg.Metadata.Set("scribble", "x")
		return errDown
	}))(msg)
	require.ErrorIs(t, err, errDown)
	assert.Equal(t, 3, calls)
	assert.True(t, msg.Equals(newMessage()))
}

type fragileError struct{ text string }

func (e *fragileError) Error() string { return e.text }

func TestEveryWayToBlowUpIsAFailureWithAStack(t *testing.T) {
	for name, handler := range map[string]func(*message.Message) error{
		"panic":     func(*message.Message) error { panic("boom") },
		"nil panic": func(*message.Message) error { panic(nil) },
		"Goexit":    func(*message.Message) error { runtime.Goexit(); return nil },
		"nil error": func(*message.Message) error { return (*fragileError)(nil) },
	} {
		_, err := middleware.Retry{}.Middleware(consume(handler))(newMessage())
		var recovered stock.RecoveredPanicError
		require.ErrorAs(t, err, &recovered, name)
		assert.Contains(t, recovered.Stacktrace, "retry_test.go", name)
	}
}

func TestAReturnedMessageOutlivesItsAttemptsTimeout(t *testing.T) {
	produced, err := middleware.Retry{AttemptTimeout: time.Hour}.Middleware(message.PassthroughHandler)(newMessage())
	require.NoError(t, err)
	assert.NoError(t, produced[0].Context().Err())
}

func TestCancellingEndsABackoffAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		started := time.Now()
		_, err := middleware.Retry{InitialInterval: time.Hour}.Middleware(returning(errDown))(message.NewMessageWithContext(ctx, "one", nil))
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, time.Second, time.Since(started))
	})
}

func TestAFieldOutOfRangeIsNamed(t *testing.T) {
	for field, retry := range map[string]middleware.Retry{
		"MaxAttempts": {MaxAttempts: -1}, "InitialInterval": {InitialInterval: -1}, "Multiplier": {Multiplier: math.NaN()}, "Jitter": {Jitter: 2},
		"MaxRetryAfter": {MaxRetryAfter: -1},
	} {
		func() {
			defer func() { assert.ErrorContains(t, recover().(error), field) }()
			retry.Middleware(returning(nil))
		}()
	}
}
