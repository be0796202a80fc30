package acceptance

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

func TestAKeyStaysInOrderWhenTheBrokerIsSlowToNoticeALostConnection(t *testing.T) {
	onEachQueueType(t, onlySpillways, func(t *testing.T, f *fixture) {
		checkOrderAfterUnnoticedLoss(t, f, "still has a consumer", func() func() { return func() {} })
	})
}

// The broker counts no consumer for a quorum queue that does not answer, as while it recovers from a restart.
func testOrderWithASilentLeader(t *testing.T, node *testbroker.Node) {
	f := newFixture(t, spillways, testbroker.Connect(t, node.URL()))
	f.config.Queue.Arguments = table{"x-queue-type": "quorum"}
	tellLeader := func(verb string) {
		_, err := node.Eval(fmt.Sprintf(`{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>)), sys:%s(amqqueue:get_pid(Q)).`, f.queue, verb))
		require.NoError(t, err)
	}
	checkOrderAfterUnnoticedLoss(t, f, "does not count", func() func() {
		tellLeader("suspend")
		resume := sync.OnceFunc(func() { tellLeader("resume") })
		t.Cleanup(resume)
		return resume
	})
}

// checkOrderAfterUnnoticedLoss calls delay just before the loss, and ready once health gives this cause for not consuming.
func checkOrderAfterUnnoticedLoss(t *testing.T, f *fixture, cause string, delay func() (ready func())) {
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
	ready := delay()
	otherWay.Up()
	servicesEnd.Down()
	testbroker.Eventually(t, "the service has reconnected", func() bool {
		err := s.rabbit.Health()
		return t.Failed() || err != nil && strings.Contains(err.Error(), cause)
	})
	require.False(t, t.Failed())

	ready()
	brokersEnd.Down()
	books.await(t, total)
}
