package preset

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/stock"
	"github.com/spillway/spillway/internal/topology"
)

// Config returns the config given to [New], prepared for [amqp.NewSubscriber]. Use it together with [Preset.Middleware],
// and call it once for each subscriber.
//
// Its marshaler accepts headers of every type, its topology builder also declares the parking and wait queues,
// and its connection has the preset's addresses and credentials.
// NoRequeueOnNack is off, because Watermill also nacks healthy messages when it shuts down.
func (p *Preset) Config() amqp.Config { return p.stockConfig(p.source) }

// ConfigFor is [Preset.Config] for another config on the same broker and virtual host, such as that of one CQRS handler.
// If it names another broker, subscribing fails.
func (p *Preset) ConfigFor(config amqp.Config) amqp.Config { return p.stockConfig(p.sourceFor(config)) }

func (p *Preset) stockConfig(s source) amqp.Config {
	return stock.Wrap(stock.Config{
		AMQP: s.config, Dial: s.dial,
		Open: p.open, Logger: p.logger, Pipeline: p.pipeline, Declarer: p.declarer, Health: &p.subscriptions, Intakes: &p.intakes,
		UsesWaitQueues: len(p.allWaits()) > 0,
		NewQueue:       func(name string) *pipeline.Queue { return p.newQueue(p.stockWork(name, s.config.Queue.Arguments)) },
		UnknownQueue:   p.unknownQueue,
		AwaitOrders:    p.awaitOrders,
		Prepare: func(config amqp.Config, exchange string, q *pipeline.Queue, own topology.OnChannel) error {
			if err := s.subscribeError(); err != nil {
				return err
			}
			if _, v3 := config.TopologyBuilder.(topicBuilder); !v3 {
				config.TopologyBuilder = s.config.TopologyBuilder
			}
			p.noteUnusedSettings.Do(p.warnOfUnusedSettings)
			p.awaitOrders(p.open)
			return p.prepare(p.open, config, exchange, q, own)
		},
		DeclareExchange: func(channel *amqp091.Channel, exchange string, config amqp.Config) error {
			if !p.settings.Topology.Declare {
				return nil
			}
			return builderOf(s.config).ExchangeDeclare(channel, exchange, config)
		},
	})
}

func (p *Preset) warnOfUnusedSettings() {
	// In none mode even Watermill's subscriber does not wait for a handler.
	acksFirst := slices.ContainsFunc(p.policies(), func(each pipeline.Policy) bool { return each.AckMode == pipeline.AckNone })
	_, ordered := p.ordered()
	var unused []string
	for key, set := range map[string]bool{
		"concurrency":          p.settings.Concurrency > 1 && !acksFirst,
		"order-by":             ordered,
		"hold-keys":            p.settings.HoldKeys > 0,
		"partitions":           p.settings.Partitions > 0,
		"queues":               len(p.settings.Queues) > 0,
		"broker-reject":        p.settings.BrokerReject,
		"drain-timeout":        p.settings.DrainTimeout != DefaultSettings().DrainTimeout,
		"crash-limit":          p.settings.CrashLimit > 0,
		"finish-on-disconnect": p.settings.FinishOnDisconnect,
	} {
		if set {
			unused = append(unused, key)
		}
	}
	if len(unused) > 0 {
		slices.Sort(unused)
		p.logger.Error("Some settings have no effect on Watermill's subscriber",
			fmt.Errorf("Preset.NewSubscriber is needed for %s", strings.Join(unused, ", ")), nil)
	}
}
