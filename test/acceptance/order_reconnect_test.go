package acceptance

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

func TestAKeyStaysInOrderWhenTheBrokerIsSlowToNoticeALostConnection(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		const total = 20
		f.orderByCustomer(4, 5)
		// The service's first way leads through two proxies, so that its end of it can break while the broker's stays open.
		brokersEnd := testbroker.NewProxy(t, f.URL)
		servicesEnd, otherWay := testbroker.NewProxy(t, brokersEnd.URL), testbroker.NewProxy(t, f.URL)
		f.settings.Addresses = []string{servicesEnd.Address, otherWay.Address}
		otherWay.Down()

		var lost atomic.Bool
		books, running := newAccounts(t), make(chan struct{}, 1)
		s := f.start(books.check(func(msg *message.Message) error {
			if lost.Load() {
				return nil
			}
			running <- struct{}{}
			<-msg.Context().Done()
			return msg.Context().Err()
		}))
		f.send(charges(total, 1)...)
		testbroker.Receive(t, running)

		lost.Store(true)
		brokersEnd.Silence()
		otherWay.Up()
		servicesEnd.Down()
		testbroker.Eventually(t, "the service has reconnected", func() bool {
			err := healthOf(s.rabbit)
			return t.Failed() || err != nil && strings.Contains(err.Error(), "still has a consumer")
		})
		require.False(t, t.Failed())

		brokersEnd.Down()
		books.await(t, total)
	})
}
