package mover

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/topology"
)

// raced is a queue whose binding was made while its exchange was being deleted.
type raced struct {
	*testbroker.VirtualHost
	mover *Mover
	to    topology.Endpoint
}

func newRaced(t *testing.T) raced {
	r := newBound(t)
	r.race(t)
	return r
}

func newBound(t *testing.T) raced {
	t.Parallel()
	host := testbroker.NewVirtualHost(t)
	if !host.AtLeast(4, 2) {
		t.Skip("Before RabbitMQ 4.2, a new node checks and stores a binding in one step.")
	}
	connection := broker.NewConnection(broker.Config{URI: host.URL, Timeout: testbroker.Patience}, "mover")
	t.Cleanup(connection.Close)
	r := raced{
		VirtualHost: host, mover: New(connection, topology.NewDeclarer(connection, true, watermill.NopLogger{})),
		to: topology.Parking(broker.Target{Exchange: "errors", RoutingKey: "error"}, "parked", false),
	}
	require.NoError(t, r.mover.declarer.Provide(t.Context(), r.to))
	return r
}

func (r raced) race(t *testing.T) {
	// The broker calls this function after it has found the exchange, and before it stores the binding.
	_, err := r.Node.Eval(fmt.Sprintf(`
		Exchange = rabbit_misc:r(<<%[1]q>>, exchange, <<%[2]q>>),
		Binding = {binding, Exchange, <<%[3]q>>, rabbit_misc:r(<<%[1]q>>, queue, <<%[4]q>>), []},
		ok = rabbit_db_binding:create(Binding, fun(_, _) -> rabbit_exchange:delete(Exchange, false, <<"guest">>) end).`,
		r.VirtualHost.VirtualHost, r.to.Exchange, r.to.RoutingKey, r.to.Queue))
	require.NoError(t, err)
}

// declareElsewhere is what another replica does, so that this one never finds the exchange missing.
func (r raced) declareElsewhere() {
	r.Bind(r.to.Exchange, amqp.ExchangeDirect, r.to.RoutingKey, r.to.Queue)
}

func TestACopyGetsPastABindingThatDoesNotRoute(t *testing.T) {
	r := newRaced(t)
	r.declareElsewhere()
	require.NoError(t, r.mover.Publish(t.Context(), r.to, amqp.Publishing{}))
	assert.Equal(t, 1, r.Depth(r.to.Queue))
}

func TestTheNextLineGetsPastABindingThatDoesNotRoute(t *testing.T) {
	r := newRaced(t)
	r.declareElsewhere()
	forward := func() (result error) {
		line := r.mover.NewLine()
		line.Forward(&amqp.Delivery{}, r.to, func(err error) { result = err })
		line.Close()
		return result
	}
	if err := forward(); err != nil {
		require.ErrorIs(t, err, broker.ErrUnroutable)
		require.NoError(t, forward())
	}
	assert.Equal(t, 1, r.Depth(r.to.Queue))
}

func TestADeclarationGetsPastABindingThatDoesNotRoute(t *testing.T) {
	r := newBound(t)
	plan := topology.NewPlan(topology.Config{
		Error:      topology.Destination{Exchange: "errors", RoutingKey: "error", Queue: "parked"},
		DeadLetter: topology.Destination{Exchange: "dead", RoutingKey: "dead", Queue: "dead"}, RetryExchange: "retry",
	}, topology.Work{Queue: "work"})
	r.to = plan.Home()
	r.DeclareQueue("work", nil)
	// Only for an exclusive queue does the caller get to run the binding.
	done := false
	require.NoError(t, r.mover.declarer.Prepare(t.Context(), plan, topology.WorkQueue{
		Exclusive: true, Build: func(*amqp.Channel, amqp.Table) error { return nil },
		OnOwnChannel: func(ctx context.Context, work func(*amqp.Channel) error) error {
			return r.mover.connection.Do(ctx, func(channel *amqp.Channel) error {
				if !done && r.Try(func(c *amqp.Channel) error {
					return c.ExchangeDeclarePassive("retry", "", false, false, false, false, nil)
				}) == nil {
					done = true
					r.race(t)
				}
				return work(channel)
			})
		},
	}))
	require.True(t, done)
	r.Publish(r.to.Exchange, r.to.RoutingKey, amqp.Publishing{})
	assert.Equal(t, 1, r.Depth("work"))
}

// The broker dead-letters without a confirm, so no failed publish would lead to this repair.
func TestARepairGetsPastABindingThatDoesNotRoute(t *testing.T) {
	r := newRaced(t)
	for published := 1; published <= 2; published++ {
		require.NoError(t, r.mover.declarer.Repair(t.Context(), time.Now()))
		r.Publish(r.to.Exchange, r.to.RoutingKey, amqp.Publishing{})
		assert.Equal(t, published, r.Depth(r.to.Queue))

		// The next repair leaves two bindings that route, and they must not double a message.
		r.Do(func(channel *amqp.Channel) error { return channel.ExchangeDelete(r.to.Exchange, false, false) })
	}
}
