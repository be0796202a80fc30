package middleware_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

func charge(*message.Message) error { return middleware.RetryAfter(errDown, 30*time.Second) }

// This is the test in docs/testing.md.
func TestAThrottledChargeIsParkedAfterAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pubSub := gochannel.NewGoChannel(gochannel.Config{}, nil)
		parked, err := pubSub.Subscribe(t.Context(), "errors")
		require.NoError(t, err)

		router := message.NewDefaultRouter(nil)
		router.AddMiddleware(
			middleware.Recover{Recoverer: recoverer.Republish(pubSub, "errors")}.Middleware,
			middleware.Retry{MaxAttempts: 3, InitialInterval: time.Second}.Middleware,
		)
		router.AddConsumerHandler("charge", "orders", pubSub, charge)
		go func() { _ = router.Run(t.Context()) }()
		defer router.Close()
		<-router.Running()

		started := time.Now()
		require.NoError(t, pubSub.Publish("orders", message.NewMessage("order-7", nil)))
		msg := <-parked
		msg.Ack()

		assert.Equal(t, time.Minute, time.Since(started))
		assert.Equal(t, "3", msg.Metadata.Get("spillway-attempts"))
		assert.Equal(t, "the bank is down", msg.Metadata.Get("x-exception"))
	})
}
