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
	// The user's exchanges come first, as in a Preset: one of them may also be the retry exchange, and keeps its type.
	for _, topic := range topics {
		if e := forTopic(config, topic).Exchange; e.GenerateName(topic) != "" {
			d.AddExchange(topology.Exchange{
				Name: e.GenerateName(topic), Type: e.Type, Durable: e.Durable, AutoDelete: e.AutoDeleted, Internal: e.Internal, Arguments: e.Arguments,
			})
		}
		if err := d.Err(); err != nil {
			return nil, fmt.Errorf("topic %q: %w", topic, err)
		}
	}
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
		if name := config.Exchange.GenerateName(topic); name != "" {
			d.AddBinding(name, bindingKey(config, work.Queue), work.Queue, config.QueueBind.Arguments)
		}
		if err := d.Err(); err != nil {
			return nil, fmt.Errorf("topic %q: %w", topic, err)
		}
	}
	settings.Fleet.define(&d)
	return json.MarshalIndent(d, "", "  ")
}
