package acceptance

import (
	"errors"
	"fmt"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/testbroker"
)

// This takes the steps of docs/order.md.
//
//ci:every-broker
func TestTheWayOverFromShardsKeepsTheOrder(t *testing.T) {
	testbroker.Slow(t)
	t.Parallel()
	node := testbroker.PrivateWithPlugins(t, []string{"rabbitmq_consistent_hash_exchange"})
	b := newBranches(newFixture(t, spillways, testbroker.Connect(t, node.URL())))
	const exchange, kind, weight, half = "ledger", "x-consistent-hash", "10", 5
	produce := func(first int) {
		for i := range customers {
			customer := fmt.Sprint("c", i)
			b.Publish(exchange, customer, history(customer, first, first+half)...)
		}
	}
	shards := []string{"shard.0", "shard.1", "shard.2"}
	for _, shard := range shards {
		b.DeclareQueue(shard, nil)
		b.Bind(exchange, kind, weight, shard)
	}
	produce(0)

	b.DeclareQueue(b.queue, nil)
	b.Bind(exchange, kind, weight, b.queue)
	b.Do(func(channel *amqp091.Channel) (err error) {
		for _, shard := range shards {
			err = errors.Join(err, channel.QueueUnbind(shard, weight, exchange, nil))
		}
		return err
	})
	produce(half)
	b.AwaitDepth(b.queue, half*customers)

	var old []*service
	for _, b.topic = range shards {
		old = append(old, b.open())
	}
	b.books.await(t, half*customers)
	for _, s := range old {
		b.finish(s)
	}

	b.topic = b.queue
	b.partition(6)
	b.open()
	b.open()
	for _, shard := range shards {
		assert.Zero(t, b.Depth(shard))
		b.DeleteQueue(shard)
	}
	produce(2 * half)
	b.books.await(t, 3*half*customers)
}
