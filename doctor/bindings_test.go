package doctor_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
)

func TestMissingBindingsAndExchangesAreFoundAndRestored(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.settings.Topology.RetryExchange, s.settings.CrashLimit = "retry", 2
	s.declare("orders")
	s.deleteExchange("retry")
	s.deleteExchange("dlx_exchange")
	s.unbind("error.direct", "error", "error.queue")

	s.fix(s.expect(append(each("danger missing-exchange", "orders", "orders.wait.1h", "orders.suspects", "dlx_queue"),
		"danger missing-binding error.queue")...))

	s.expect()
	for queue, way := range map[string][2]string{
		"orders":          {"retry", "orders"},
		"orders.wait.1h":  {"retry", "orders.wait.1h"},
		"orders.suspects": {"retry", "orders.suspects"},
		"dlx_queue":       {"dlx_exchange", "dlx.route"},
		"error.queue":     {"error.direct", "error"},
	} {
		s.Publish(way[0], way[1], amqp.Publishing{Body: []byte(queue)})
		assert.Equal(t, queue, string(s.Take(queue, 1)[0].Body))
	}
}

func TestTheWayThroughAKeyedWaitQueueIsFoundAndRestored(t *testing.T) {
	t.Parallel()
	const wait = "orders.wait.10ms.keyed.high"
	s := newScene(t)
	s.declare("orders")
	s.declareWaitQueue(wait, amqp.Table{"x-message-ttl": 10, "x-dead-letter-exchange": "orders.return"})
	s.Bind(wait, "fanout", "", wait)
	s.Bind("orders.return", "fanout", "", "orders")
	s.expect()
	s.unbind(wait, "", wait)
	s.deleteExchange("orders.return")

	s.fix(s.expect("danger missing-binding "+wait, "danger missing-exchange orders"))

	s.Publish(wait, "order.placed", amqp.Publishing{})
	assert.Equal(t, "order.placed", s.Take("orders", 1)[0].RoutingKey)
}

func TestAMissingWorkOrParkingQueueIsFound(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.settings.CrashLimit = 2
	s.declare("orders", "emails")
	s.DeleteQueue("orders")
	s.DeleteQueue("error.queue")

	s.expect("danger no-work-queue orders.wait.1h", "danger no-work-queue orders.suspects", "danger missing-queue error.queue")
}
