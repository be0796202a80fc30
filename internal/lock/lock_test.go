package lock

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

func TestALockHasOneHolderUntilItsChannelCloses(t *testing.T) {
	first, second := testbroker.Shared(t), testbroker.Shared(t)
	name := first.Name("orders")
	take := func(channel *amqp.Channel) error { return Take(channel, name) }

	first.Do(func(channel *amqp.Channel) error {
		require.NoError(t, take(channel))
		require.ErrorIs(t, first.Try(take), ErrTaken, "on the holder's connection")
		require.ErrorIs(t, second.Try(take), ErrTaken, "on another connection")
		return nil
	})
	testbroker.Eventually(t, "the lock is free", func() bool { return second.Try(take) == nil })
}
