// Package topology describes and declares the queues that Spillway moves messages to.
//
// A declared queue outlives the release that declared it, and cannot be changed: keep names and arguments as they are.
package topology

import (
	"fmt"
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
)

// outOfReach is the delivery limit of a queue that people look into, since each look counts as a delivery.
// -1 means no limit to RabbitMQ 4, but 3 takes it literally.
const outOfReach = int64(math.MaxInt32)

// Endpoint is a durable queue and the way to it, through a durable direct exchange or the default one.
type Endpoint struct {
	broker.Target
	Queue string
	// Arguments is nil for a queue that is declared elsewhere.
	Arguments amqp.Table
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

// Home returns the way back to a work queue, and to that queue alone.
func Home(work, exchange string) Endpoint {
	return Endpoint{Target: broker.Target{Exchange: exchange, RoutingKey: work}, Queue: work}
}

// Waiting returns the queue that holds a message for delay and then sends it Home.
//
// There is one for each work queue and delay: a message's own TTL would wait behind the
// head of the queue, and a shared queue would jam for all when one destination is missing.
func Waiting(work, exchange string, delay time.Duration) Endpoint {
	if delay == 0 {
		return Home(work, exchange)
	}
	waiting := Home(work+".wait."+spell(delay), exchange)
	waiting.Arguments = amqp.Table{
		"x-message-ttl":      delay.Milliseconds(),
		DeadLetterExchange:   exchange,
		DeadLetterRoutingKey: work,
		DeliveryLimit:        outOfReach,
		// Only this combination keeps a message whose work queue is missing or full when its time is up.
		QueueType:                Quorum,
		"x-dead-letter-strategy": "at-least-once",
		"x-overflow":             "reject-publish",
	}
	return waiting
}

// Suspects returns the queue of a work queue's messages that may have crashed the process.
// It is always a quorum queue, because a classic one marks all its messages as redelivered when the broker restarts.
func Suspects(work, exchange string) Endpoint {
	queue := work + ".suspects"
	return Parking(broker.Target{Exchange: exchange, RoutingKey: queue}, queue, true)
}

// spell writes d in the largest unit that divides it.
func spell(d time.Duration) string {
	switch {
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d%time.Second == 0:
		return fmt.Sprintf("%ds", d/time.Second)
	}
	return fmt.Sprintf("%dms", d.Milliseconds())
}
