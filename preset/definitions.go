package preset

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/topology"
)

// Definitions returns what a [Preset] would declare for these topics, as JSON for rabbitmqctl import_definitions.
// It does not connect, and cannot see into a TopologyBuilder of yours.
//
// Give it the options that you give to [New]. It cannot tell which
// topic a handler reads, so each gets the wait queues of every [ForHandler].
func Definitions(config amqp.Config, settings Settings, topics []string, options ...Option) ([]byte, error) {
	if err := validate(config, settings); err != nil {
		return nil, err
	}
	if len(topics) == 0 {
		return nil, errors.New("no topic is given")
	}
	address, err := dialConfig(config.Connection, settings).Address()
	if err != nil {
		return nil, err
	}
	shared, byHandler, err := newPolicies(settings.Policy, options, nil)
	if err != nil {
		return nil, err
	}
	waits := shared.schedule.waits
	for _, own := range byHandler {
		waits = append(waits, own.schedule.waits...)
	}
	slices.Sort(waits)

	d := definitions{vhost: address.VirtualHost}
	for _, topic := range topics {
		config := forTopic(config, topic)
		r := newRoute(settings.Topology, config.Queue.GenerateName(topic), config.Queue.Arguments)
		for _, endpoint := range r.endpoints(settings, waits, settings.CrashLimit > 0) {
			d.addEndpoint(endpoint)
		}
		d.addQueue(r.queue, config.Queue.Durable, config.Queue.AutoDelete, r.wanted)
		d.addEndpoint(topology.Home(r.queue, settings.Topology.RetryExchange))
		if exchange := config.Exchange.GenerateName(topic); exchange != "" {
			d.addExchange(exchange, config.Exchange)
			d.addBinding(exchange, bindingKey(config, r.queue), r.queue, config.QueueBind.Arguments)
		}
	}
	return json.MarshalIndent(d, "", "  ")
}

type definitions struct {
	vhost     string
	Exchanges []definition `json:"exchanges"`
	Queues    []definition `json:"queues"`
	Bindings  []definition `json:"bindings"`
}

type definition map[string]any

func (d *definitions) addEndpoint(e topology.Endpoint) {
	if e.Arguments != nil {
		d.addQueue(e.Queue, true, false, e.Arguments)
	}
	if e.Exchange != "" {
		d.addExchange(e.Exchange, amqp.ExchangeConfig{Type: amqp091.ExchangeDirect, Durable: true})
		d.addBinding(e.Exchange, e.RoutingKey, e.Queue, nil)
	}
}

func (d *definitions) addQueue(name string, durable, autoDelete bool, arguments amqp091.Table) {
	d.add(&d.Queues, arguments, definition{"name": name, "durable": durable, "auto_delete": autoDelete})
}

func (d *definitions) addExchange(name string, e amqp.ExchangeConfig) {
	d.add(&d.Exchanges, e.Arguments, definition{
		"name": name, "type": e.Type, "durable": e.Durable, "auto_delete": e.AutoDeleted, "internal": e.Internal,
	})
}

func (d *definitions) addBinding(exchange, key, queue string, arguments amqp091.Table) {
	d.add(&d.Bindings, arguments, definition{"source": exchange, "routing_key": key, "destination": queue, "destination_type": "queue"})
}

// add keeps the first definition of each name, as the broker would.
func (d *definitions) add(list *[]definition, arguments amqp091.Table, next definition) {
	if arguments == nil {
		arguments = amqp091.Table{}
	}
	next["vhost"], next["arguments"] = d.vhost, arguments
	if !slices.ContainsFunc(*list, func(have definition) bool {
		return next["name"] != nil && have["name"] == next["name"] || reflect.DeepEqual(have, next)
	}) {
		*list = append(*list, next)
	}
}
