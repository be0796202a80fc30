package preset

import (
	"cmp"
	"context"
	"maps"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/topology"
)

func (p *Preset) newQueue(work topology.Work) *pipeline.Queue {
	return pipeline.NewQueue(topology.NewPlan(p.topologyConfig(), work), p.mover, p.logger)
}

func (p *Preset) unknownQueue(topic string) *pipeline.Queue {
	return pipeline.NewQueue(topology.PlanWithoutQueue(p.topologyConfig(), topic), p.mover, p.logger)
}

// foreignQueue is for a handler on another Pub/Sub, which no subscription of the preset's reports on.
func (p *Preset) foreignQueue(topic string) *pipeline.Queue {
	q := p.unknownQueue(topic)
	p.subscriptions.Watch(q.Health)
	return q
}

// prepare makes ready a work queue, with the user's own topology builder, and everything that its messages can go to.
func (p *Preset) prepare(ctx context.Context, config amqp.Config, exchange string, q *pipeline.Queue, own topology.OnChannel) error {
	if p.open.Err() != nil {
		return errPresetClosed
	}
	// Without the broker's answers, a refusal would pass for a success.
	config.Queue.NoWait, config.Exchange.NoWait, config.QueueBind.NoWait = false, false, false
	builder := builderOf(config)
	return p.declarer.Prepare(ctx, q.Plan, topology.WorkQueue{
		VirtualHost:  p.address.VirtualHost,
		Durable:      config.Queue.Durable,
		AutoDelete:   config.Queue.AutoDelete,
		Exclusive:    config.Queue.Exclusive,
		BoundTo:      broker.Target{Exchange: exchange, RoutingKey: bindingKey(config, q.Queue)},
		ExchangeType: config.Exchange.Type,
		OnOwnChannel: own,
		Build: func(channel *amqp091.Channel, arguments amqp091.Table) error {
			config := config
			config.Queue.Arguments = maps.Clone(arguments)
			return builder.BuildTopology(channel, q.Queue, exchange, config, p.logger)
		},
		Bind: func(channel *amqp091.Channel) error {
			if exchange == "" {
				return nil
			}
			if err := builder.ExchangeDeclare(channel, exchange, config); err != nil {
				return err
			}
			return channel.QueueBind(q.Queue, bindingKey(config, q.Queue), exchange, false, config.QueueBind.Arguments)
		},
	})
}

func builderOf(config amqp.Config) amqp.TopologyBuilder {
	return cmp.Or[amqp.TopologyBuilder](config.TopologyBuilder, &amqp.DefaultTopologyBuilder{})
}

// topicBuilder is presetv3's topology builder. In watermill-amqp v3 bindings and builders depend on the topic, as v2's cannot.
type topicBuilder interface {
	ForTopic(topic string) amqp.Config
}

func forTopic(config amqp.Config, topic string) amqp.Config {
	if builder, ok := config.TopologyBuilder.(topicBuilder); ok {
		return builder.ForTopic(topic)
	}
	return config
}

func bindingKey(config amqp.Config, queue string) string {
	if config.QueueBind.GenerateRoutingKey == nil {
		return ""
	}
	return config.QueueBind.GenerateRoutingKey(queue)
}
