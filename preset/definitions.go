package preset

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/spillway/spillway/internal/topology"
)

// Definitions returns what a [Preset] would declare for these topics, as JSON for rabbitmqctl import_definitions.
// It does not connect, and cannot see into a TopologyBuilder of yours.
//
// Give it the options that you give to [New]. It cannot tell which
// topic a handler reads, so each gets the wait queues of every [ForHandler].
func Definitions(config amqp.Config, settings Settings, topics []string, options ...Option) ([]byte, error) {
	s, err := newSetup(settings, options)
	if err != nil {
		return nil, err
	}
	if err := config.ValidateSubscriber(); err != nil {
		return nil, fmt.Errorf("invalid amqp.Config: %w", err)
	}
	if len(topics) == 0 {
		return nil, errors.New("no topic is given")
	}
	address, err := s.dialConfig(config.Connection).Address()
	if err != nil {
		return nil, err
	}

	d := topology.Definitions{VirtualHost: address.VirtualHost}
	for _, topic := range topics {
		config := forTopic(config, topic)
		work := s.ownWork(config.Queue.GenerateName(topic), config.Queue.Arguments)
		work.Waits = s.allWaits()
		plan := topology.NewPlan(s.topologyConfig(), work)
		if err := plan.CheckKeys(config.Queue.Exclusive || config.Queue.AutoDelete); err != nil {
			return nil, err
		}
		d.AddPlan(plan, config.Queue.Durable, config.Queue.AutoDelete)
		if priority := settings.Topology.PolicyPriority; priority > 0 {
			d.AddShield(plan, priority)
		}
		if e, name := config.Exchange, config.Exchange.GenerateName(topic); name != "" {
			d.AddExchange(topology.Exchange{
				Name: name, Type: e.Type, Durable: e.Durable, AutoDelete: e.AutoDeleted, Internal: e.Internal, Arguments: e.Arguments,
			})
			d.AddBinding(name, bindingKey(config, work.Queue), work.Queue, config.QueueBind.Arguments)
		}
		if err := d.Err(); err != nil {
			return nil, fmt.Errorf("topic %q: %w", topic, err)
		}
	}
	settings.Fleet.define(&d)
	return json.MarshalIndent(d, "", "  ")
}
