package presetv3

import (
	"cmp"

	"github.com/ThreeDotsLabs/watermill"
	amqpv2 "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"
)

// toV2 converts what the preset needs of a config.
func toV2(c amqp.Config) amqpv2.Config {
	return amqpv2.Config{
		Connection: amqpv2.ConnectionConfig{
			AmqpURI:    c.Connection.AmqpURI,
			TLSConfig:  c.Connection.TLSConfig,
			AmqpConfig: c.Connection.AmqpConfig,
			Reconnect:  (*amqpv2.ReconnectConfig)(c.Connection.Reconnect),
		},
		Marshaler: c.Marshaler,
		Exchange: amqpv2.ExchangeConfig{
			GenerateName: c.Exchange.GenerateName,
			Type:         c.Exchange.Type,
			Durable:      c.Exchange.Durable,
			AutoDeleted:  c.Exchange.AutoDeleted,
			Internal:     c.Exchange.Internal,
			Arguments:    c.Exchange.Arguments,
		},
		Queue: amqpv2.QueueConfig{
			GenerateName: amqpv2.QueueNameGenerator(c.Queue.GenerateName),
			Durable:      c.Queue.Durable,
			AutoDelete:   c.Queue.AutoDelete,
			Exclusive:    c.Queue.Exclusive,
			Arguments:    c.Queue.Arguments,
		},
		QueueBind: amqpv2.QueueBindConfig(c.QueueBind),
		Publish:   amqpv2.PublishConfig(c.Publish),
		Consume: amqpv2.ConsumeConfig{
			NoRequeueOnNack: c.Consume.NoRequeueOnNack,
			Consumer:        c.Consume.Consumer,
			Exclusive:       c.Consume.Exclusive,
			NoLocal:         c.Consume.NoLocal,
			Qos:             amqpv2.QosConfig(c.Consume.Qos),
			Arguments:       c.Consume.Arguments,
		},
		TopologyBuilder: theirBuilder{config: unwrap(c)},
	}
}

// fromV2 gives the user's config the parts that the preset has replaced in its converted form.
func fromV2(prepared amqpv2.Config, theirs amqp.Config) amqp.Config {
	theirs = unwrap(theirs)
	config := theirs
	config.Connection.AmqpURI = prepared.Connection.AmqpURI
	config.Connection.TLSConfig, config.Connection.AmqpConfig = prepared.Connection.TLSConfig, prepared.Connection.AmqpConfig
	config.Marshaler = prepared.Marshaler
	config.Queue.GenerateName = amqp.QueueNameGenerator(prepared.Queue.GenerateName)
	config.Queue.Arguments = prepared.Queue.Arguments
	config.Consume.NoRequeueOnNack = prepared.Consume.NoRequeueOnNack
	config.Consume.Qos = amqp.QosConfig(prepared.Consume.Qos)
	config.Consume.Arguments = prepared.Consume.Arguments
	config.TopologyBuilder = ourBuilder{prepared: prepared.TopologyBuilder, theirs: theirs}
	return config
}

// unwrap gives the user's builder back to a config that may have come from Preset.Config.
func unwrap(config amqp.Config) amqp.Config {
	if ours, ok := config.TopologyBuilder.(ourBuilder); ok {
		config.TopologyBuilder = ours.theirs.TopologyBuilder
	}
	return config
}

// theirBuilder is the user's v3 builder, for v2.
type theirBuilder struct {
	config     amqp.Config
	topic, key string
}

// ForTopic is looked for by package preset. In v2 a binding key comes from the queue's name, and a builder is not told the topic.
func (b theirBuilder) ForTopic(topic string) amqpv2.Config {
	b.topic = topic
	if generate := b.config.QueueBind.GenerateRoutingKey; generate != nil {
		b.key = generate(topic)
	}
	converted := toV2(b.config)
	converted.QueueBind.GenerateRoutingKey = func(string) string { return b.key }
	converted.TopologyBuilder = b
	return converted
}

func (b theirBuilder) BuildTopology(channel *amqp091.Channel, queue, exchange string, converted amqpv2.Config, logger watermill.LoggerAdapter) error {
	config := b.config
	config.Queue.Arguments = converted.Queue.Arguments
	config.Queue.NoWait, config.Exchange.NoWait, config.QueueBind.NoWait = false, false, false
	params := amqp.BuildTopologyParams{Topic: b.topic, QueueName: queue, ExchangeName: exchange, RoutingKey: b.key}
	return b.builder().BuildTopology(channel, params, config, logger)
}

func (b theirBuilder) ExchangeDeclare(channel *amqp091.Channel, exchange string, _ amqpv2.Config) error {
	return b.builder().ExchangeDeclare(channel, exchange, b.config)
}

func (b theirBuilder) builder() amqp.TopologyBuilder {
	return cmp.Or[amqp.TopologyBuilder](b.config.TopologyBuilder, &amqp.DefaultTopologyBuilder{})
}

// ourBuilder is the preset's builder, for v3.
type ourBuilder struct {
	prepared amqpv2.TopologyBuilder
	theirs   amqp.Config
}

func (b ourBuilder) BuildTopology(channel *amqp091.Channel, params amqp.BuildTopologyParams, _ amqp.Config, logger watermill.LoggerAdapter) error {
	config := theirBuilder{config: b.theirs}.ForTopic(params.Topic)
	return b.prepared.BuildTopology(channel, params.QueueName, params.ExchangeName, config, logger)
}

func (b ourBuilder) ExchangeDeclare(channel *amqp091.Channel, exchange string, _ amqp.Config) error {
	return b.prepared.ExchangeDeclare(channel, exchange, toV2(b.theirs))
}
