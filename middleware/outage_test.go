package middleware_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

var errNoRoute = errors.New("no route to the bank")

func TestRetryWaitsOutAnOutageWithoutUsingUpItsAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var outcomes []recoverer.Outcome
		retry := middleware.Retry{MaxAttempts: 1, Observer: func(event middleware.Event) { outcomes = append(outcomes, event.Outcome) }}
		back := time.Now().Add(time.Hour)
		handler := retry.Middleware(middleware.OutageClassifier(middleware.Is(errNoRoute)).Middleware(
			func(msg *message.Message) ([]*message.Message, error) {
				assert.Equal(t, 1, middleware.AttemptFromCtx(msg.Context()))
				if time.Now().Before(back) {
					return nil, errNoRoute
				}
				return nil, nil
			}))
		_, err := handler(message.NewMessage("id", nil))
		assert.NoError(t, err)
		assert.WithinDuration(t, back, time.Now(), 30*time.Second)
		assert.Equal(t, []recoverer.Outcome{recoverer.Paused, recoverer.Resumed}, outcomes)
	})
}

func TestAnOutageNeverReachesARecoverer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var last recoverer.Outcome
		recovery := middleware.Recover{Recoverer: recoverer.Discard(), Observer: func(event middleware.Event) { last = event.Outcome }}
		down := func(*message.Message) ([]*message.Message, error) {
			return nil, errors.Join(middleware.Permanent(errors.New("bad")), middleware.Unavailable(errNoRoute))
		}
		_, err := recovery.Middleware(down)(message.NewMessage("id", nil))
		assert.ErrorIs(t, err, errNoRoute)
		assert.Equal(t, recoverer.Requeued, last)

		ctx, shutDown := context.WithCancel(t.Context())
		time.AfterFunc(time.Hour, shutDown)
		_, err = recovery.Middleware(middleware.Retry{}.Middleware(down))(message.NewMessageWithContext(ctx, "id", nil))
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, recoverer.Interrupted, last)
	})
}

func TestAProbeThatOutlivesItsDeliveryMakesWayForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang, calls := make(chan struct{}), 0
		defer close(hang)
		handler := middleware.Retry{}.Middleware(func(msg *message.Message) ([]*message.Message, error) {
			if msg.UUID == "healthy" {
				return nil, nil
			}
			if calls++; calls > 1 {
				<-hang
			}
			return nil, middleware.Unavailable(errNoRoute)
		})
		lost, lose := context.WithCancel(t.Context())
		go handler(message.NewMessageWithContext(lost, "hangs", nil)) //nolint:errcheck // It is interrupted.
		time.Sleep(time.Minute)
		lose()

		patient, giveUp := context.WithCancel(t.Context())
		time.AfterFunc(time.Hour, giveUp)
		_, err := handler(message.NewMessageWithContext(patient, "healthy", nil))
		assert.NoError(t, err)
	})
}
