package topology

import (
	"cmp"
	"reflect"
	"regexp"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Definitions is a set of plans, in the JSON form of rabbitmqctl import_definitions.
type Definitions struct {
	VirtualHost string       `json:"-"`
	Exchanges   []definition `json:"exchanges"`
	Queues      []definition `json:"queues"`
	Bindings    []definition `json:"bindings"`
	Policies    []definition `json:"policies,omitempty"`

	err error
}

type definition map[string]any

// Exchange is the user's own exchange.
type Exchange struct {
	Name, Type                    string
	Durable, AutoDelete, Internal bool
	Arguments                     amqp.Table
}

// Err returns an error if a name that was added is one that no broker would take.
func (d *Definitions) Err() error { return d.err }

// AddPlan adds what Prepare would declare, but for the work queue's own exchange.
func (d *Definitions) AddPlan(plan *Plan, durable, autoDelete bool) {
	d.err = cmp.Or(d.err, checkQueueName(plan.Queue))
	d.addEndpoints(plan.parking()...)
	d.addEndpoints(plan.waitQueues(plan.route())...)
	if plan.CrashLimit {
		d.addEndpoints(plan.Suspects())
	}
	d.addEndpoints(plan.keyQueues()...)
	d.addEndpoints(plan.AllPartitions(plan.Partitions)...)
	d.AddQueue(plan.Queue, durable, autoDelete, plan.wanted)
	d.addEndpoints(plan.plainRoute().home(), plan.Home())
}

// AddShield adds a policy that keeps broader ones of a lower priority away from the queues beside a work queue.
// It holds the one harmless key that applies to classic and quorum queues alike.
func (d *Definitions) AddShield(plan *Plan, priority int) {
	shield := func(name, pattern string) {
		d.add(&d.Policies, definition{
			"name": "spillway-" + name, "pattern": "^" + pattern + "$", "apply-to": "queues", "priority": priority,
			"definition": definition{"overflow": "reject-publish"},
		})
	}
	for _, e := range plan.parking() {
		shield(e.Queue, regexp.QuoteMeta(e.Queue))
	}
	if !plan.IsParking {
		shield(plan.Queue, regexp.QuoteMeta(plan.Queue)+`\.(wait\..+|suspects)`)
	}
	if plan.UsesKeyLog() {
		shield(plan.Queue+KeyLogSuffix, regexp.QuoteMeta(plan.Queue)+ForwardedSuffixPattern)
	}
}

// AddExchange adds an exchange.
func (d *Definitions) AddExchange(e Exchange) {
	d.err = cmp.Or(d.err, checkLengths(e.Name))
	d.add(&d.Exchanges, definition{
		"name": e.Name, "type": e.Type, "durable": e.Durable, "auto_delete": e.AutoDelete, "internal": e.Internal, "arguments": orEmpty(e.Arguments),
	})
}

// AddBinding binds a queue to an exchange.
func (d *Definitions) AddBinding(exchange, key, queue string, arguments amqp.Table) {
	d.err = cmp.Or(d.err, checkLengths(key))
	d.add(&d.Bindings, definition{
		"source": exchange, "routing_key": key, "destination": queue, "destination_type": "queue", "arguments": orEmpty(arguments),
	})
}

func (d *Definitions) addEndpoints(endpoints ...Endpoint) {
	for _, e := range endpoints {
		if e.Arguments != nil {
			d.AddQueue(e.Queue, true, false, e.Arguments)
		}
		if e.Exchange != "" {
			d.AddExchange(Exchange{Name: e.Exchange, Type: e.exchangeType(), Durable: true})
			d.AddBinding(e.Exchange, e.RoutingKey, e.Queue, nil)
		}
	}
}

// AddQueue adds a queue.
func (d *Definitions) AddQueue(name string, durable, autoDelete bool, arguments amqp.Table) {
	d.err = cmp.Or(d.err, checkLengths(name))
	d.add(&d.Queues, definition{"name": name, "durable": durable, "auto_delete": autoDelete, "arguments": orEmpty(arguments)})
}

// add keeps the first definition of each name, as the broker would.
func (d *Definitions) add(list *[]definition, next definition) {
	next["vhost"] = d.VirtualHost
	if !slices.ContainsFunc(*list, func(have definition) bool {
		return next["name"] != nil && have["name"] == next["name"] || reflect.DeepEqual(have, next)
	}) {
		*list = append(*list, next)
	}
}

func orEmpty(arguments amqp.Table) amqp.Table {
	if arguments == nil {
		return amqp.Table{}
	}
	return arguments
}
