package acceptance

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// startWithPublisherCutOff runs a handler whose outputs go through a proxy that is down, while parking works.
// It returns when the one input's output has failed more often than the input has attempts.
func (f *fixture) startWithPublisherCutOff(receipts string) (*service, *testbroker.Proxy) {
	failures := make(chan error, 10_000)
	proxy, config := testbroker.NewProxy(f.t, f.URL), f.config
	config.Connection.AmqpURI = proxy.URL
	f.settings.BrokerTimeout = 10 * time.Second
	publishing, err := preset.New(config, f.settings, nil)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = publishing.Close() })
	publisher, err := publishing.NewPublisher()
	require.NoError(f.t, err)

	f.options = append(f.options, preset.WithObserver(func(event middleware.Event) {
		if event.Err != nil {
			failures <- event.Err
		}
	}))
	s := f.prepare()
	s.router.AddHandler("handler", f.topic, s.subscriber, receipts, publisher, message.HandlerFunc(issueReceipt))
	s.run()
	proxy.Down()
	f.send(order("payment"))
	for range f.settings.Retry.MaxAttempts {
		require.Error(f.t, testbroker.Receive(f.t, failures))
	}
	require.Zero(f.t, f.Depth(f.errorQueue), "the input is parked")
	require.ErrorIs(f.t, testbroker.Receive(f.t, failures), preset.ErrUnreachable)
	return s, proxy
}

func TestAnOutputThatTheBrokerDoesNotAnswerCostsItsInputNoAttempt(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		receipts := f.newQueue("receipts", nil)
		s, proxy := f.startWithPublisherCutOff(receipts)
		assert.ErrorContains(t, s.rabbit.Health(), "waits for its outputs")

		proxy.Up()
		assert.Equal(t, 1, f.await(recoverer.Handled, 1)[0].Attempts)
		assert.Equal(t, []string{"payment"}, bodiesOf(f.Take(receipts, 1)))
		assert.Len(t, f.callsOf("payment"), 1, "only the publish is tried again")
		testbroker.Eventually(t, "health is green", func() bool { return s.rabbit.Health() == nil })
		f.finish(s)
		f.assertDepths(0, 0, 0)
	})
}

func TestAnInputThatWaitsForItsOutputsGoesBackAtShutdown(t *testing.T) {
	onEachSubscriber(t, func(_ *testing.T, f *fixture) {
		s, _ := f.startWithPublisherCutOff(f.newQueue("receipts", nil))

		s.stop()
		f.assertDepths(1, 0, 0)
	})
}
