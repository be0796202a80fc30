package acceptance

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/recoverer"
)

// Watermill's subscriber has a data race when it reconnects, and so sits this out.
func TestAClusterLosesANodeUnderLoadAndEveryAckedInputHasItsOutput(t *testing.T) {
	t.Parallel()
	testbroker.Slow(t)
	const total = 3000
	nodes := testbroker.PrivateCluster(t, 3)
	// The first node owns the name server that all three share.
	survivor, victim := nodes[0], nodes[1]
	f := newFixture(t, spillways, testbroker.Connect(t, survivor.URL()))
	f.settings.Prefetch, f.settings.Concurrency, f.settings.Topology.QueueType = 50, 16, "quorum"
	f.settings.BrokerTimeout, f.settings.Retry.InitialInterval = 10*time.Second, time.Second

	// The victim gets the leaders of both queues and every connection, because the others cannot be reached at first.
	var proxies []*testbroker.Proxy
	for _, node := range nodes {
		proxy := testbroker.NewProxy(t, node.URL())
		if node != victim {
			proxy.Down()
		}
		proxies, f.settings.Addresses = append(proxies, proxy), append(f.settings.Addresses, proxy.Address)
	}
	receipts := f.Name("receipts")
	testbroker.Connect(t, victim.URL()).DeclareQueue(receipts, table{"x-queue-type": "quorum"})
	require.NoError(t, f.initialize())
	// A node that is killed just after declaring a quorum queue can leave it broken.
	settled := time.After(8 * time.Second)
	f.send(numbered(total)...)
	<-settled

	s := f.startProducing(receipts, issueReceipt)
	for _, proxy := range proxies {
		proxy.Up()
	}
	f.await(recoverer.Handled, total/10)
	victim.Kill()
	require.Less(t, len(f.events), total/2, "the node was to die under load")

	testbroker.Eventually(t, "every input is acked", func() bool {
		depths, err := survivor.Ctl("list_queues", "name", "messages")
		return err == nil && strings.Contains(depths, fmt.Sprintf("%s\t0\n", f.queue))
	})
	testbroker.Eventually(t, "health is green", func() bool { return s.rabbit.Health() == nil })
	s.stop()

	outputs := map[string]int{}
	f.Do(func(channel *amqp091.Channel) error {
		for {
			delivery, ok, err := channel.Get(receipts, true)
			if !ok {
				return err
			}
			outputs[string(delivery.Body)]++
		}
	})
	repeats := 0
	for i := range total {
		require.Contains(t, outputs, strconv.Itoa(i))
		repeats += outputs[strconv.Itoa(i)] - 1
	}
	assert.Zero(t, f.Depth(f.errorQueue)+f.Depth(f.deadQueue))
	t.Logf("%d inputs, %d repeated outputs", total, repeats)
}
