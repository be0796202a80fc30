package inbox_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

// brokerFixture adds a service's queues on a real broker.
type brokerFixture struct {
	*fixture
	service
	broker *testbroker.Client
}

func onBroker(behaviour func(*brokerFixture)) func(*fixture) {
	return func(f *fixture) {
		broker := testbroker.Shared(f)
		topology := preset.DefaultSettings().Topology
		topology.Error = preset.Destination{Exchange: broker.Name("error"), RoutingKey: "error", Queue: broker.Name("error")}
		topology.DeadLetter = preset.Destination{Exchange: broker.Name("dead"), RoutingKey: "dead", Queue: broker.Name("dead")}
		topology.DeadLetterArguments = false
		s := service{
			BrokerURL: broker.URL, Orders: broker.Name("orders"), Receipts: broker.Name("receipts"),
			Topology: topology, Dialect: f.dialect, Database: f.database,
		}
		broker.DeclareQueue(s.Orders, nil)
		broker.DeclareQueue(s.Receipts, nil)
		behaviour(&brokerFixture{fixture: f, service: s, broker: broker})
	}
}

// serve runs the service in this process.
func (f *brokerFixture) serve(settings preset.Settings, h message.HandlerFunc, options ...preset.Option) {
	once := f.open(inbox.Config{})
	rabbit := f.newPreset(settings, options...)
	router, err := f.newRouter(rabbit, h)
	require.NoError(f, err)
	router.AddMiddleware(rabbit.Middleware, once.Middleware)
	f.runRouter(router)
}

func (f *brokerFixture) newPreset(settings preset.Settings, options ...preset.Option) *preset.Preset {
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(f.BrokerURL), settings, nil, options...)
	require.NoError(f, err)
	f.Cleanup(func() { _ = rabbit.Close() })
	return rabbit
}

// orders returns copies of each of n orders, side by side.
func orders(n, copies int) (all []amqp091.Publishing) {
	for i := range n * copies {
		name := fmt.Sprint("order-", i/copies)
		all = append(all, amqp091.Publishing{Headers: amqp091.Table{amqp.DefaultMessageUUIDHeaderKey: name}, Body: []byte(name)})
	}
	return all
}

// requireEachOnce checks that n orders have one charge each, and receipts with that charge's UUID and no other.
func (f *brokerFixture) requireEachOnce(n int, receipts []amqp091.Delivery) {
	f.Helper()
	f.requireCharges(n)
	require.Equal(f, n, f.count("(SELECT DISTINCT name FROM charges) AS names"))
	published := map[string]any{}
	for _, receipt := range receipts {
		order, uuid := string(receipt.Body), receipt.Headers[amqp.DefaultMessageUUIDHeaderKey]
		if published[order] == nil {
			published[order] = uuid
			require.Equal(f, 1, f.count(fmt.Sprintf("charges WHERE name = '%s' AND receipt = '%s'", order, uuid)))
		}
		require.Equal(f, published[order], uuid, order)
	}
	require.Len(f, published, n)
	require.Zero(f, f.broker.Depth(f.Topology.Error.Queue)+f.broker.Depth(f.Topology.DeadLetter.Queue), "parked")
}

func TestService(t *testing.T) {
	suite{
		"charges once through duplicates, panics and kills": onBroker(chargesOnceThroughKills),

		"falls back on the message-id, and parks a message with no ID": onBroker(func(f *brokerFixture) {
			order := amqp091.Publishing{MessageId: "order-0", Body: []byte("order-0")}
			f.broker.Publish("", f.Orders, order, order, amqp091.Publishing{Body: []byte("anonymous")})
			f.serve(f.settings(), charge)
			require.Equal(f, "anonymous", string(f.broker.Take(f.Topology.DeadLetter.Queue, 1)[0].Body))
			f.requireEachOnce(1, f.broker.Take(f.Receipts, 2))
		}),

		"charges a parked message when it is sent again": onBroker(func(f *brokerFixture) {
			var mended atomic.Bool
			f.serve(f.settings(), chargeThen(func(*message.Message) error {
				if !mended.Load() {
					return errDeclined
				}
				return nil
			}))
			f.broker.Publish("", f.Orders, orders(1, 1)...)
			parked := f.broker.Take(f.Topology.Error.Queue, 1)[0]
			mended.Store(true)
			f.broker.Publish("", f.Orders, amqp091.Publishing{Headers: parked.Headers, Body: parked.Body})
			f.requireEachOnce(1, f.broker.Take(f.Receipts, 1))
		}),

		"charges a command that was parked for want of a name when it is sent again": onBroker(func(f *brokerFixture) {
			marshaler := middleware.CQRSMarshaler(cqrs.JSONMarshaler{})
			f.serve(f.settings(), func(msg *message.Message) ([]*message.Message, error) {
				if marshaler.NameFromMessage(msg) != "Charge" {
					return nil, nil // as Watermill's processors do
				}
				return charge(msg)
			})
			f.broker.Publish("", f.Orders, orders(1, 1)...)
			parked := f.broker.Take(f.Topology.DeadLetter.Queue, 1)[0]
			require.Zero(f, f.count("spillway_inbox"), "records")
			parked.Headers["name"] = "Charge"
			f.broker.Publish("", f.Orders, amqp091.Publishing{Headers: parked.Headers, Body: parked.Body})
			f.requireEachOnce(1, f.broker.Take(f.Receipts, 1))
		}),

		"stores no output with its input's count of retries": onBroker(func(f *brokerFixture) {
			copies := orders(1, 2)
			copies[0].Headers["x-retry-count"] = "2"
			f.broker.Publish("", f.Orders, copies...)
			settings := f.settings()
			settings.Concurrency = 1
			f.serve(settings, func(msg *message.Message) ([]*message.Message, error) { return message.Messages{msg.Copy()}, nil })
			for _, receipt := range f.broker.Take(f.Receipts, 2) {
				require.NotContains(f, receipt.Headers, "x-retry-count")
			}
		}),

		"pauses while the database is down, and parks nothing": onBroker(func(f *brokerFixture) {
			f.needsServer()
			settings := f.settings()
			settings.Retry.MaxAttempts = 1
			failed := make(chan struct{}, 1)
			f.serve(settings, charge, preset.WithObserver(func(event middleware.Event) {
				if event.Err != nil {
					select {
					case failed <- struct{}{}:
					default:
					}
				}
			}))
			f.server.Kill()
			f.broker.Publish("", f.Orders, orders(20, 1)...)
			testbroker.Receive(f, failed)
			require.NoError(f, f.server.Start())
			f.requireEachOnce(20, f.broker.Take(f.Receipts, 20))
		}),

		"in manual mode acks duplicates": onBroker(func(f *brokerFixture) {
			settings := f.settings()
			settings.AcknowledgeMode, settings.Concurrency, settings.Prefetch = preset.AckManual, 1, 1
			f.broker.Publish("", f.Orders, orders(3, 3)...)
			f.serve(settings, chargeThen(func(msg *message.Message) error { go msg.Ack(); return nil }))
			f.requireEachOnce(3, f.broker.Take(f.Receipts, 9))
		}),

		"with the inbox before the preset commits nothing": onBroker(func(f *brokerFixture) {
			rabbit := f.newPreset(f.settings())
			router, err := f.newRouter(rabbit, chargeThen(func(*message.Message) error { return middleware.Permanent(errDeclined) }))
			require.NoError(f, err)
			failures := make(chan error, 1)
			router.AddMiddleware(func(h message.HandlerFunc) message.HandlerFunc {
				return func(msg *message.Message) ([]*message.Message, error) {
					_, err := h(msg)
					failures <- err
					return nil, nil
				}
			}, f.open(inbox.Config{}).Middleware, rabbit.Middleware)
			f.runRouter(router)
			f.broker.Publish("", f.Orders, orders(1, 1)...)
			require.ErrorContains(f, testbroker.Receive(f, failures), "must be added after")
			require.Zero(f, f.count("spillway_inbox")+f.count("charges"))
		}),
	}.run(t)
}
