package acceptance

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// proxiedNodes stands in for a cluster: its addresses all lead to the fixture's broker, and the URI's host leads nowhere.
func (f *fixture) proxiedNodes(count int) (nodes []*testbroker.Proxy) {
	for range count {
		node := testbroker.NewProxy(f.t, f.URL)
		nodes, f.settings.Addresses = append(nodes, node), append(f.settings.Addresses, node.Address)
	}
	unused := testbroker.NewProxy(f.t, f.URL)
	unused.Down()
	f.config.Connection.AmqpURI = unused.URL
	return nodes
}

func TestDeadNodesAreSkippedAtTheStart(t *testing.T) {
	onEachVersion(t, func(_ *testing.T, f *fixture) {
		nodes, receipts := f.proxiedNodes(3), f.newQueue("receipts", nil)
		nodes[0].Down()
		nodes[1].Silence()
		f.startProducing(receipts, func(msg *message.Message) ([]*message.Message, error) {
			if msg.UUID == "poison" {
				return nil, refuse(msg)
			}
			return issueReceipt(msg)
		})
		f.send(order("payment"), order("poison"))

		f.AwaitDepth(receipts, 1)
		f.AwaitDepth(f.deadQueue, 1)
	})
}

func TestAServiceMovesToAnotherNodeWhenItsOwnIsLost(t *testing.T) {
	onEachReconnecting(t, drivers, func(t *testing.T, f *fixture, _ *testbroker.Proxy) {
		f.settings.Retry.InitialInterval = 100 * ms
		nodes, receipts := f.proxiedNodes(2), f.newQueue("receipts", nil)
		nodes[1].Down()
		s := f.startProducing(receipts, issueReceipt)
		f.send(order("before"))
		f.await(recoverer.Handled, 1)
		f.Take(receipts, 1)

		nodes[1].Up()
		nodes[0].Down()
		f.send(order("after"))

		// The first message comes again if its ack was lost with the node.
		for f.await(recoverer.Handled, 1)[0].Message.UUID != "after" {
			continue
		}
		assert.Contains(t, bodiesOf(f.Take(receipts, f.Depth(receipts))), "after")
		testbroker.Eventually(t, "health is green", func() bool { return s.rabbit.Health() == nil })
	})
}

func TestSubscribersSpreadOverTheNodes(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		nodes := f.proxiedNodes(2)
		rabbit := f.openPreset()
		before := []int{nodes[0].Accepted(), nodes[1].Accepted()}

		testbroker.Eventually(t, "both nodes have had a subscriber", func() bool {
			subscriber, err := f.driver.subscriber(rabbit, f.logs)
			require.NoError(t, err)
			_, err = subscriber.Subscribe(t.Context(), f.topic)
			require.NoError(t, err)
			require.NoError(t, subscriber.Close())
			return nodes[0].Accepted() > before[0]+3 && nodes[1].Accepted() > before[1]+3
		})
	})
}

// These run in turn on one node, which is slow to start.
func TestConnectionsOnABrokerThatChanges(t *testing.T) {
	t.Parallel()
	testbroker.Slow(t)
	node := testbroker.Private(t)
	ctl := func(t *testing.T, args ...string) string {
		output, err := node.Ctl(args...)
		require.NoError(t, err)
		return output
	}
	ctl(t, "add_user", "billing", "first")
	ctl(t, "set_permissions", "billing", ".*", ".*", ".*")
	asBilling := func(url string) string { return strings.Replace(url, "guest:guest", "billing:first", 1) }

	for _, d := range []driver{watermills, spillways} {
		t.Run("connections are named, and outlive a change of password/"+d.name, func(t *testing.T) {
			f := newFixture(t, d, testbroker.Connect(t, node.URL()))
			f.config.Connection.AmqpURI = asBilling(f.URL)
			f.config.Connection.AmqpConfig = &amqp091.Config{Properties: table{"connection_name": "shop"}}
			receipts := f.newQueue("receipts", nil)
			f.startProducing(receipts, func(msg *message.Message) ([]*message.Message, error) {
				if msg.UUID == "poison" {
					return nil, refuse(msg)
				}
				return issueReceipt(msg)
			})

			ctl(t, "change_password", "billing", "second")
			defer ctl(t, "change_password", "billing", "first")
			f.send(order("poison"), order("payment"))

			f.AwaitDepth(f.deadQueue, 1)
			f.AwaitDepth(receipts, 1)
			connections := ctl(t, "list_connections", "client_properties")
			for _, purpose := range []string{"topology", "parking", "subscriber", "publisher"} {
				assert.Contains(t, connections, `"shop: `+purpose+`"`)
			}
		})
	}

	t.Run("a reconnect uses fresh credentials", func(t *testing.T) {
		f := newFixture(t, spillways, testbroker.Connect(t, node.URL()))
		proxy, receipts := testbroker.NewProxy(t, f.URL), f.newQueue("receipts", nil)
		f.config.Connection.AmqpURI = strings.Replace(proxy.URL, "guest:guest", "nobody:unused", 1)
		var password atomic.Value
		password.Store("first")
		f.options = append(f.options, preset.WithCredentials(func(context.Context) (string, string, error) {
			return "billing", password.Load().(string), nil
		}))
		s := f.startProducing(receipts, issueReceipt)

		proxy.Down()
		ctl(t, "change_password", "billing", "second")
		password.Store("second")
		require.Error(t, s.rabbit.Health())
		proxy.Up()
		f.send(order("payment"))

		f.AwaitDepth(receipts, 1)
		testbroker.Eventually(t, "health is green", func() bool { return s.rabbit.Health() == nil })
	})

	t.Run("in a memory alarm publishes fail and keep no memory, and consuming goes on", func(t *testing.T) {
		f := newFixture(t, spillways, testbroker.Connect(t, node.URL()))
		publishes, receipts := f.countPublishes(), f.newQueue("receipts", nil)
		require.NoError(t, f.initialize())
		f.settings.BrokerTimeout = 3 * time.Second
		f.send(append(numbered(20), order("poison"))...)
		s := f.prepare()
		publisher := f.newPublisher(s.rabbit)
		s.router.AddConsumerHandler("handler", f.topic, s.subscriber, func(msg *message.Message) error {
			if msg.UUID == "poison" {
				return refuse(msg)
			}
			return nil
		})

		ctl(t, "set_vm_memory_high_watermark", "0.0000001")
		var err error
		testbroker.Eventually(t, "the alarm stops a publish", func() bool {
			err = publisher.Publish(receipts, message.NewMessage("first", nil))
			return err != nil
		})
		require.ErrorIs(t, err, preset.ErrBlocked)
		require.ErrorIs(t, s.rabbit.Health(), preset.ErrBlocked)

		const callers = 50
		var publishing sync.WaitGroup
		var freed atomic.Int32
		for i := range callers {
			publishing.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
				defer cancel()
				body := make([]byte, 1<<20)
				runtime.AddCleanup(&body[0], func(int) { freed.Add(1) }, 0)
				err := publisher.Publish(receipts, message.NewMessageWithContext(ctx, fmt.Sprint(i), body))
				assert.ErrorIs(t, err, preset.ErrBlocked)
				assert.NotErrorIs(t, err, preset.ErrOutcomeUnknown)
			})
		}
		publishing.Wait()
		testbroker.Eventually(t, "every body is freed", func() bool { runtime.GC(); return freed.Load() == callers })
		assert.EqualValues(t, callers+1, publishes(middleware.PublishBlocked))

		s.run()
		f.await(recoverer.Handled, 20)

		ctl(t, "set_vm_memory_high_watermark", "0.6")
		f.await(recoverer.Rejected, 1)
		testbroker.Eventually(t, "health is green", func() bool { return s.rabbit.Health() == nil })
		assert.NoError(t, publisher.Publish(receipts, message.NewMessage("last", nil)))
	})
}
