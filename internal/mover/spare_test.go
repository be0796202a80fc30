package mover

import (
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

	// The broker calls this function after it has found the exchange, and before it stores the binding.
	_, err := host.Node.Eval(fmt.Sprintf(`
		Exchange = rabbit_misc:r(<<%[1]q>>, exchange, <<"errors">>),
		Binding = {binding, Exchange, <<"error">>, rabbit_misc:r(<<%[1]q>>, queue, <<"parked">>), []},
		ok = rabbit_db_binding:create(Binding, fun(_, _) -> rabbit_exchange:delete(Exchange, false, <<"guest">>) end).`, host.VirtualHost))
	require.NoError(t, err)
	return r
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
