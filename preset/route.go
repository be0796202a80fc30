package preset

import (
	"cmp"
	"maps"
	"strings"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/topology"
)

const (
	queuePlaceholder = "{queue}"
	// defaultDeliveryLimit is that of a quorum queue on RabbitMQ 4.
	defaultDeliveryLimit = 20
)

// route says where the messages of one queue can go. It comes from the subscription, never from a message.
type route struct {
	// queue is empty for a message whose queue is not known, such as another Pub/Sub's.
	queue string
	// parked is true if queue is itself a parking queue.
	parked bool
	quorum bool

	// theirs are the queue's arguments as the user configured them, and wanted those for a new queue.
	theirs, wanted amqp091.Table

	errors, deadLetter topology.Endpoint
}

func newRoute(t Topology, queue string, theirs amqp091.Table) *route {
	kind := cmp.Or(header.String(theirs[topology.QueueType]), t.QueueType)
	r := &route{queue: queue, quorum: kind == topology.Quorum, theirs: theirs, wanted: amqp091.Table{}}
	r.errors = t.Error.endpoint(queue, r.quorum)
	r.deadLetter = t.DeadLetter.endpoint(queue, r.quorum)
	r.parked = queue == r.errors.Queue || queue == r.deadLetter.Queue

	maps.Copy(r.wanted, theirs)
	if kind != "" {
		r.wanted[topology.QueueType] = kind
	}
	if _, hasOwn := theirs[topology.DeadLetterExchange]; t.DeadLetterArguments && !hasOwn && !r.parked && kind != "stream" {
		r.wanted[topology.DeadLetterExchange] = r.deadLetter.Exchange
		r.wanted[topology.DeadLetterRoutingKey] = r.deadLetter.RoutingKey
	}
	return r
}

// routeWithoutQueue lets the topic stand in for the queue in the parking queues' names.
func routeWithoutQueue(t Topology, topic string) *route {
	r := newRoute(t, topic, nil)
	r.queue, r.parked = "", false
	return r
}

func (d Destination) endpoint(queue string, quorum bool) topology.Endpoint {
	expand := func(name string) string { return strings.ReplaceAll(name, queuePlaceholder, queue) }
	return topology.Parking(broker.Target{Exchange: expand(d.Exchange), RoutingKey: expand(d.RoutingKey)}, expand(d.Queue), quorum)
}

func (r *route) isWorkQueue() bool { return r.queue != "" && !r.parked }

func (r *route) theirDeadLetter(routingKey string) (broker.Target, bool) {
	exchange, ok := r.theirs[topology.DeadLetterExchange].(string)
	if fixed, ok := r.theirs[topology.DeadLetterRoutingKey].(string); ok {
		routingKey = fixed
	}
	return broker.Target{Exchange: exchange, RoutingKey: routingKey}, ok
}

func (r *route) suspects(settings Settings) topology.Endpoint {
	return topology.Suspects(r.queue, settings.Topology.RetryExchange)
}

// endpoints lists the queues to declare beside the work queue.
func (r *route) endpoints(settings Settings, waits []time.Duration, crashLimit bool) []topology.Endpoint {
	endpoints := []topology.Endpoint{r.errors, r.deadLetter}
	for _, wait := range waits {
		if wait > 0 && r.isWorkQueue() {
			endpoints = append(endpoints, topology.Waiting(r.queue, settings.Topology.RetryExchange, wait))
		}
	}
	if crashLimit {
		endpoints = append(endpoints, r.suspects(settings))
	}
	return endpoints
}

// nearLimit reports whether a quorum queue has counted half of the returns that it is known to allow.
func (r *route) nearLimit(headers amqp091.Table) bool {
	limit := defaultDeliveryLimit
	if theirs := header.Count(r.theirs[topology.DeliveryLimit]); theirs > 0 {
		limit = min(limit, theirs)
	}
	return r.queue != "" && returns(headers) >= max(limit/2, 1)
}

// renewOnRequeue reports whether a requeue is better made as a copy.
// It is early, because a client cannot see a policy that sets a low delivery limit.
func (r *route) renewOnRequeue(headers amqp091.Table) bool {
	return r.nearLimit(headers) || r.queue != "" && returns(headers) >= 2
}

func returns(headers amqp091.Table) int { return header.Count(headers[header.DeliveryCount]) }
