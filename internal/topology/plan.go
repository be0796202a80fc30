package topology

import (
	"cmp"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/header"
)

// defaultDeliveryLimit is that of a quorum queue on RabbitMQ 4.
const defaultDeliveryLimit = 20

// Config is what the plans of all work queues share. preset.Topology explains the fields.
type Config struct {
	Error, DeadLetter                               Destination
	QueueType, RetryExchange                        string
	DeadLetterArguments, KeepRoutingKey, Priorities bool
}

// Destination names a parking queue and the way to it.
type Destination struct {
	Exchange, RoutingKey, Queue string
}

func (d Destination) endpoint(work string, quorum bool) Endpoint {
	expand := func(name string) string { return strings.ReplaceAll(name, QueuePlaceholder, work) }
	return Parking(broker.Target{Exchange: expand(d.Exchange), RoutingKey: expand(d.RoutingKey)}, expand(d.Queue), quorum)
}

// Work describes a work queue and how it is consumed.
type Work struct {
	Queue string
	// Arguments are the queue's, as the user has configured them.
	Arguments amqp.Table
	// Waits are the delays whose queues are declared at the start.
	Waits                             []time.Duration
	Ordered, CrashLimit, BrokerReject bool
	// HoldKeys and Partitions are the settings of those names.
	HoldKeys, Partitions int
}

// Plan says where the messages of one queue can go. It comes from the subscription, never from a message.
// It is safe for concurrent use.
type Plan struct {
	// Queue is empty if it is not known, as for another Pub/Sub's messages.
	Work
	// IsParking is true if Queue is itself a parking queue.
	IsParking          bool
	Errors, DeadLetter Endpoint

	config Config
	// wanted are the arguments for a new queue.
	wanted amqp.Table

	// Declaring corrects these, where the broker turns out to differ.
	keyed, stream, quorum atomic.Bool
	deliveryLimit         atomic.Int64
	traits                traits
	// keyedDenied is set once the exchanges that keep a routing key have turned out to be forbidden or missing.
	keyedDenied atomic.Bool
}

// NewPlan returns the plan of a work queue.
func NewPlan(config Config, work Work) *Plan {
	kind := cmp.Or(header.String(work.Arguments[QueueType]), config.QueueType)
	p := &Plan{
		Work:       work,
		Errors:     config.Error.endpoint(work.Queue, kind == Quorum),
		DeadLetter: config.DeadLetter.endpoint(work.Queue, kind == Quorum),
		config:     config,
		wanted:     amqp.Table{},
	}
	p.IsParking = work.Queue == p.Errors.Queue || work.Queue == p.DeadLetter.Queue

	maps.Copy(p.wanted, work.Arguments)
	if kind != "" {
		p.wanted[QueueType] = kind
	}
	_, ownExchange := work.Arguments[DeadLetterExchange]
	if config.DeadLetterArguments && !ownExchange && !p.IsParking && kind != Stream {
		p.wanted[DeadLetterExchange] = p.DeadLetter.Exchange
		p.wanted[DeadLetterRoutingKey] = p.DeadLetter.RoutingKey
	}
	// The only way to keep a message from the limit is a copy at the tail, which would break the order.
	if _, ownLimit := work.Arguments[DeliveryLimit]; work.Ordered && kind == Quorum && !ownLimit {
		p.wanted[DeliveryLimit] = outOfReach
	}

	p.correct(work.Arguments, kind)
	return p
}

// correct adapts the plan to the arguments and the type that the queue has, as far as they are known.
func (p *Plan) correct(arguments amqp.Table, kind string) {
	keyed := p.config.KeepRoutingKey || deadLettersByKey(p.Arguments) || deadLettersByKey(arguments)
	p.keyed.Store(keyed && !p.IsParking && kind != Stream)
	p.stream.Store(kind == Stream)
	p.quorum.Store(kind == Quorum)
	p.traits.readArguments(arguments)
	p.assumeDeliveryLimit(arguments)
}

// deadLettersByKey reports whether a message's own routing key decides where the broker dead-letters it.
func deadLettersByKey(arguments amqp.Table) bool {
	_, exchange := arguments[DeadLetterExchange]
	_, fixedKey := arguments[DeadLetterRoutingKey]
	return exchange && !fixedKey
}

// PlanWithoutQueue is for messages whose queue is not known. The topic stands in for it in the parking queues' names.
func PlanWithoutQueue(config Config, topic string) *Plan {
	p := NewPlan(config, Work{Queue: topic})
	p.Queue, p.IsParking = "", false
	return p
}

// assumeDeliveryLimit trusts a limit above the default only where order is at stake, since a policy may lower it unseen.
func (p *Plan) assumeDeliveryLimit(arguments amqp.Table) {
	limit := cmp.Or(header.Count(arguments[DeliveryLimit]), defaultDeliveryLimit)
	if !p.Ordered {
		limit = min(limit, defaultDeliveryLimit)
	}
	p.deliveryLimit.Store(int64(limit))
}

// IsStream reports whether the queue is a stream, which has no requeue, and in which a copy would be a new message for every reader.
func (p *Plan) IsStream() bool { return p.stream.Load() }

// RetriesInPlace reports whether a message cannot simply be returned to its queue, since it would lose its place.
func (p *Plan) RetriesInPlace() bool { return p.Ordered || p.IsStream() }

// CanWait reports whether a message can spend a wait in the broker. An ordered message can if it holds its key meanwhile.
func (p *Plan) CanWait() bool {
	return p.Queue != "" && !p.IsParking && (!p.RetriesInPlace() || p.HoldKeys > 0)
}

// AllowedReturns is the delivery limit that the queue is taken to have, if it is a quorum queue.
func (p *Plan) AllowedReturns() int { return int(p.deliveryLimit.Load()) }

// NearLimit reports whether a quorum queue has counted half of the returns that it is known to allow.
func (p *Plan) NearLimit(headers amqp.Table) bool {
	returns, counted := headers[header.DeliveryCount]
	return counted && p.Queue != "" && !p.IsStream() && int64(header.Count(returns)) >= max(p.deliveryLimit.Load()/2, 1)
}

func (p *Plan) plainRoute() route { return route{work: p.Queue, exchange: p.config.RetryExchange} }

func (p *Plan) route() route {
	r := p.plainRoute()
	r.keyed = p.keyed.Load() && !p.keyedDenied.Load()
	return r
}

// Home returns the way to the tail of the queue.
func (p *Plan) Home() Endpoint { return p.route().home() }

// Waiting returns the queue in which a message spends this delay. For a delay of 0 that is Home.
func (p *Plan) Waiting(delay time.Duration, highPriority bool) Endpoint {
	return p.route().waiting(delay, highPriority)
}

// Suspects returns the side queue of the crash limit.
func (p *Plan) Suspects() Endpoint { return p.plainRoute().suspects() }

// OtherParkingQueue names the dead-letter queue or, if that is the work queue itself, the error queue.
func (p *Plan) OtherParkingQueue() string {
	if p.Queue == p.DeadLetter.Queue {
		return p.Errors.Queue
	}
	return p.DeadLetter.Queue
}

// OwnDeadLetter returns where the queue's own arguments send a message with this routing key, if they do.
func (p *Plan) OwnDeadLetter(routingKey string) (Endpoint, bool) {
	exchange, ok := p.Arguments[DeadLetterExchange].(string)
	if fixed, ok := p.Arguments[DeadLetterRoutingKey].(string); ok {
		routingKey = fixed
	}
	return Endpoint{Target: broker.Target{Exchange: exchange, RoutingKey: routingKey}}, ok
}

// parking lists what must exist before the work queue does, so that it never dead-letters into nothing.
func (p *Plan) parking() []Endpoint { return []Endpoint{p.Errors, p.DeadLetter} }

func (p *Plan) waitQueues(r route) (endpoints []Endpoint) {
	for _, wait := range p.Waits {
		if wait > 0 && p.CanWait() {
			endpoints = append(endpoints, r.waiting(wait, false))
			if p.config.Priorities {
				endpoints = append(endpoints, r.waiting(wait, true))
			}
		}
	}
	return endpoints
}
