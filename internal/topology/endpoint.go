// Package topology holds the plan of the queues around a work queue, and declares, checks, repairs and exports it.
//
// A declared queue outlives the release that declared it, and cannot be changed: keep names and arguments as they are.
package topology

import (
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
)

// Queue arguments and queue types.
const (
	QueueType            = "x-queue-type"
	DeliveryLimit        = "x-delivery-limit"
	DeadLetterExchange   = "x-dead-letter-exchange"
	DeadLetterRoutingKey = "x-dead-letter-routing-key"

	Classic = "classic"
	Quorum  = "quorum"
	Stream  = "stream"

	messageTTL = "x-message-ttl"
)

// outOfReach is the delivery limit of a queue that people look into, since each look counts as a delivery.
// -1 means no limit to RabbitMQ 4, but 3 takes it literally.
const outOfReach = int64(math.MaxInt32)

// HighPriority is the lowest priority that a quorum queue puts ahead of others.
const HighPriority = 5

// Endpoint is a durable queue and the way to it, through a durable exchange or the default one.
type Endpoint struct {
	broker.Target
	Queue string
	// Arguments is nil for a queue that is declared elsewhere.
	Arguments amqp.Table
	// Keyed is set if the exchange is a fanout that leads to this queue alone, so that a message can keep its routing key.
	// Any other exchange is a direct one.
	Keyed bool
	// Work names the work queue that the endpoint serves. It is empty for a parking queue.
	Work string
}

func (e Endpoint) exchangeType() string {
	if e.Keyed {
		return amqp.ExchangeFanout
	}
	return amqp.ExchangeDirect
}

// Parking returns a queue where messages stay until someone takes them.
func Parking(to broker.Target, queue string, quorum bool) Endpoint {
	// The type is always named, because a virtual host can change the default.
	arguments := amqp.Table{QueueType: Classic}
	if quorum {
		arguments = amqp.Table{QueueType: Quorum, DeliveryLimit: outOfReach}
	}
	return Endpoint{Target: to, Queue: queue, Arguments: arguments}
}

// route is a way to reach a work queue and the queues beside it.
type route struct {
	work, exchange string
	keyed          bool
}

// home leads to the work queue, and to that queue alone.
func (r route) home() Endpoint {
	if r.keyed {
		return Endpoint{Target: broker.Target{Exchange: ReturnExchange(r.work)}, Queue: r.work, Keyed: true, Work: r.work}
	}
	return Endpoint{Target: broker.Target{Exchange: r.exchange, RoutingKey: r.work}, Queue: r.work, Work: r.work}
}

// waiting returns the queue that holds a message for delay and then sends it home.
//
// There is one for each work queue and delay: a message's own TTL would wait behind the head of the queue,
// and a shared queue would jam for all when one destination is missing. Messages of a high priority have
// their own, because only the head of a queue expires, and they would keep taking it.
func (r route) waiting(delay time.Duration, highPriority bool) Endpoint {
	home := r.home()
	if delay == 0 {
		return home
	}
	name := WaitName{Work: r.work, Delay: delay, Keyed: r.keyed, HighPriority: highPriority}
	e := Endpoint{Queue: name.String(), Keyed: r.keyed, Work: r.work, Arguments: amqp.Table{
		messageTTL:         delay.Milliseconds(),
		DeadLetterExchange: home.Exchange,
		DeliveryLimit:      outOfReach,
		// Only this combination keeps a message whose work queue is missing or full when its time is up.
		QueueType:                Quorum,
		"x-dead-letter-strategy": "at-least-once",
		"x-overflow":             "reject-publish",
	}}
	if r.keyed {
		e.Exchange = e.Queue
	} else {
		e.Target = broker.Target{Exchange: r.exchange, RoutingKey: e.Queue}
		e.Arguments[DeadLetterRoutingKey] = r.work
	}
	return e
}

// suspects returns the queue of messages that may have crashed the process.
// It is always a quorum queue, because a classic one marks all its messages as redelivered when the broker restarts.
func (r route) suspects() Endpoint {
	queue := r.work + SideSuffix
	e := Parking(broker.Target{Exchange: r.exchange, RoutingKey: queue}, queue, true)
	e.Work = r.work
	return e
}
