package middleware_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

func parkAs(outcome recoverer.Outcome) recoverer.Func {
	return func(context.Context, recoverer.Failure) (recoverer.Verdict, error) {
		return recoverer.Verdict{Outcome: outcome, Destination: "somewhere"}, nil
	}
}

// result is what became of one delivery.
type result struct {
	middleware.Event
	acked bool
	took  time.Duration
}

// deliver passes a message through r and h, and settles it as a router would.
func deliver(ctx context.Context, r middleware.Recover, h message.HandlerFunc) (got result) {
	r.Observer = func(event middleware.Event) { got.Event = event }
	msg := newMessage()
	msg.SetContext(ctx)
	started := time.Now()
	done := make(chan struct{})
	go func() {
		defer close(done)
		if _, err := r.Middleware(h)(msg); err != nil {
			msg.Nack()
		} else {
			msg.Ack()
		}
	}()
	<-done
	select {
	case <-msg.Acked():
	case <-msg.Nacked():
	}
	got.acked, got.took = flow.Closed(msg.Acked()), time.Since(started)
	return got
}

var parking = middleware.Recover{Recoverer: parkAs(recoverer.Republished), PoisonRecoverer: parkAs(recoverer.Rejected)}

func TestWhatAnErrorAsksForIsFoundThroughWrappingAndJoining(t *testing.T) {
	permanent, requeue, discard := middleware.Permanent(errDown), middleware.Requeue(nil), middleware.Discard(nil)
	later := middleware.RetryAfter(nil, time.Second)
	for i, c := range []struct {
		err  error
		want recoverer.Outcome
	}{
		{nil, recoverer.Handled},
		{middleware.Permanent(nil), recoverer.Handled},
		{errDown, recoverer.Republished},
		{context.Canceled, recoverer.Republished}, // not the delivery's own context
		{later, recoverer.Republished},
		{fmt.Errorf("charging: %w", permanent), recoverer.Rejected},
		{errors.Join(errDown, later, fmt.Errorf("second: %w", permanent)), recoverer.Rejected},
		{errors.Join(permanent, requeue), recoverer.Requeued},
		{errors.Join(discard, errDown), recoverer.Republished},
		{errors.Join(discard, discard), recoverer.Discarded},
		{middleware.Discard(permanent), recoverer.Discarded},
	} {
		synctest.Test(t, func(t *testing.T) {
			got := deliver(t.Context(), parking, returning(c.err))
			assert.Equal(t, c.want, got.Outcome, "case %d", i)
			assert.Equal(t, c.want != recoverer.Requeued, got.acked, "case %d", i)
		})
	}
}

func TestClassifiers(t *testing.T) {
	network := fmt.Errorf("calling: %w", &net.OpError{Op: "dial", Err: errDown})
	never := middleware.NeverRetry(middleware.Is(context.DeadlineExceeded), middleware.As[net.Error]())
	only := middleware.RetryOnly(middleware.As[net.Error]())
	for i, c := range []struct {
		classifier middleware.Classifier
		err        error
		permanent  bool
	}{
		{never, network, true},
		{never, errDown, false},
		{only, network, false},
		{only, errDown, true},
		{only, middleware.RetryAfter(errDown, 0), false},
		{func(error) bool { panic("boom") }, errDown, false},
	} {
		_, err := c.classifier.Middleware(returning(c.err))(newMessage())
		require.ErrorIs(t, err, errDown)
		assert.Equal(t, c.permanent, middleware.IsPermanent(err), "case %d", i)
	}
}

func TestOnlyThePayloadsOwnJSONErrorIsPoison(t *testing.T) {
	payload := deliver(t.Context(), parking, consume(func(msg *message.Message) error { return middleware.DecodeJSON(msg, new(any)) }))
	assert.Equal(t, recoverer.Undecodable, payload.Kind)
	assert.Equal(t, recoverer.Rejected, payload.Outcome)

	reply := deliver(t.Context(), parking, returning(json.Unmarshal([]byte("<html>"), new(any))))
	assert.Equal(t, recoverer.Exhausted, reply.Kind)
}

func TestAFailedRecoveryRequeuesAfterAPause(t *testing.T) {
	for name, broken := range map[string]recoverer.Func{
		"error": func(context.Context, recoverer.Failure) (recoverer.Verdict, error) {
			return recoverer.Verdict{Outcome: recoverer.Handled}, errDown
		},
		"panic":          func(context.Context, recoverer.Failure) (recoverer.Verdict, error) { panic("boom") },
		"no such answer": parkAs("done"),
	} {
		synctest.Test(t, func(t *testing.T) {
			got := deliver(t.Context(), middleware.Recover{Recoverer: broken}, returning(errDown))
			require.Error(t, got.RecoverErr, name)
			assert.False(t, got.acked, name)
			assert.Equal(t, time.Second, got.took, name)
		})
	}
}

func TestRecoverAloneSurvivesItsHandlerAndKeepsTheMessageAsDelivered(t *testing.T) {
	for _, blowUp := range []func(){func() { panic("boom") }, runtime.Goexit} {
		got := deliver(t.Context(), parking, consume(func(msg *message.Message) error {
			clear(msg.Payload)
			blowUp()
			return nil
		}))
		assert.Equal(t, recoverer.Panic, got.Kind)
		assert.Equal(t, "payload", string(got.Message.Payload))
		assert.True(t, got.acked)
	}
}

func TestACancelledContextRequeuesWhateverTheError(t *testing.T) {
	for _, err := range []error{errDown, middleware.Permanent(errDown), middleware.Discard(errDown)} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			got := deliver(ctx, parking, consume(func(*message.Message) error { cancel(); return err }))
			assert.Equal(t, recoverer.Interrupted, got.Outcome)
			assert.False(t, got.acked)
			assert.Zero(t, got.took)
		})
	}
}

// Some Pub/Subs deliver a message with its publisher's context, which may have ended long ago.
func TestAMessageThatArrivesCancelledIsStillHandledAndCannotSpin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.True(t, deliver(ctx, parking, returning(nil)).acked)

		failed := deliver(ctx, parking, returning(errDown))
		assert.False(t, failed.acked)
		assert.Positive(t, failed.took)
	})
}

func TestAnObserverCannotSettleTheMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msg := newMessage()
		_, err := middleware.Recover{Observer: func(event middleware.Event) { event.Message.Ack() }}.Middleware(returning(errDown))(msg)
		require.ErrorIs(t, err, errDown)
		assert.False(t, flow.Closed(msg.Acked()))
	})
}

func TestAHandlersOwnVerdictStands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retry := middleware.Retry{}.Middleware
		acked := deliver(t.Context(), parking, retry(consume(func(msg *message.Message) error { msg.Ack(); return errDown })))
		assert.Equal(t, []any{recoverer.Discarded, 1, true}, []any{acked.Outcome, acked.Attempts, acked.acked})

		nacked := deliver(t.Context(), parking, retry(consume(func(msg *message.Message) error { msg.Nack(); return nil })))
		assert.Equal(t, []any{recoverer.Requeued, time.Second, false}, []any{nacked.Outcome, nacked.took, nacked.acked})
	})
}

func TestUnderManualAckTheFirstVerdictCounts(t *testing.T) {
	reject := func(msg *message.Message) bool { return middleware.Reject(msg, errDown) }
	ack, nack := (*message.Message).Ack, (*message.Message).Nack
	for want, verdicts := range map[recoverer.Outcome][2]func(*message.Message) bool{
		recoverer.Handled: {ack, reject}, recoverer.Rejected: {reject, ack}, recoverer.Requeued: {nack, reject},
	} {
		synctest.Test(t, func(t *testing.T) {
			got := deliver(t.Context(), parking, middleware.ManualAck(consume(func(msg *message.Message) error {
				time.AfterFunc(time.Minute, func() {
					assert.True(t, verdicts[0](msg))
					assert.False(t, verdicts[1](msg))
				})
				return nil
			})))
			assert.Equal(t, want, got.Outcome)
			assert.GreaterOrEqual(t, got.took, time.Minute)
		})
	}
	assert.False(t, reject(newMessage()), "outside ManualAck")
}

func TestUnderManualAckATimeoutEndsTheWaitForAVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := deliver(t.Context(), parking, middleware.Retry{AttemptTimeout: time.Minute}.Middleware(middleware.ManualAck(returning(nil))))
		assert.Equal(t, recoverer.Republished, got.Outcome)
		assert.ErrorContains(t, got.Err, "no verdict")
	})
}

func TestAttemptsAreCountedThroughAnAckModeAndACopyOfTheMessage(t *testing.T) {
	retrying := middleware.Retry{}.Middleware(func(*message.Message) ([]*message.Message, error) { return nil, errDown })
	copying := func(msg *message.Message) ([]*message.Message, error) {
		copied := msg.Copy()
		copied.SetContext(msg.Context())
		return retrying(copied)
	}
	for name, mode := range map[string]message.HandlerMiddleware{"manual": middleware.ManualAck, "none": middleware.AckFirst(1)} {
		assert.Equal(t, 3, deliver(t.Context(), parking, mode(copying)).Attempts, name)
	}
}
