package preset

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/topology"
)

func builderOf(config amqp.Config) amqp.TopologyBuilder {
	return cmp.Or[amqp.TopologyBuilder](config.TopologyBuilder, &amqp.DefaultTopologyBuilder{})
}

// forTopic serves watermill-amqp v3, whose bindings and builders depend on the topic, as v2's cannot.
func forTopic(config amqp.Config, topic string) amqp.Config {
	if builder, ok := config.TopologyBuilder.(interface{ ForTopic(string) amqp.Config }); ok {
		return builder.ForTopic(topic)
	}
	return config
}

// declare makes ready a work queue and everything that its messages can go to.
func (p *Preset) declare(channel *amqp091.Channel, config amqp.Config, exchange string, r *route, ownSubscriber bool) error {
	if p.open.Err() != nil {
		return errClosed
	}
	if r.queue == "" {
		return errors.New("the queue's name is empty")
	}
	endpoints := r.endpoints(p.settings, p.policy.schedule.waits, ownSubscriber && p.settings.CrashLimit > 0)
	home := topology.Home(r.queue, p.settings.Topology.RetryExchange)
	brokerRejects := ownSubscriber && p.settings.BrokerReject

	if !p.settings.Topology.Declare {
		for _, endpoint := range append(endpoints, home) {
			if err := p.declarer.Check(p.open, endpoint); err != nil {
				return err
			}
		}
		p.describeQueue(r, false, brokerRejects)
		return nil
	}

	// The parking queues come first, so that the work queue never dead-letters into nothing.
	started := time.Now()
	for _, endpoint := range endpoints {
		if err := p.declarer.Declare(p.open, endpoint, started); err != nil {
			return err
		}
	}
	adopted, err := p.declarer.DeclareWorkQueue(p.open, channel, p.workQueue(config, exchange, r))
	if err != nil {
		return err
	}
	p.describeQueue(r, adopted, brokerRejects)
	return p.declarer.Declare(p.open, home, time.Now())
}

func (p *Preset) workQueue(config amqp.Config, exchange string, r *route) topology.WorkQueue {
	// Without the broker's answers, a refusal would pass for a success.
	config.Queue.NoWait, config.Exchange.NoWait, config.QueueBind.NoWait = false, false, false
	builder := builderOf(config)
	return topology.WorkQueue{
		Name:       r.queue,
		Durable:    config.Queue.Durable,
		AutoDelete: config.Queue.AutoDelete,
		Wanted:     r.wanted,
		Theirs:     r.theirs,
		Build: func(channel *amqp091.Channel, arguments amqp091.Table) error {
			config.Queue.Arguments = maps.Clone(arguments)
			return builder.BuildTopology(channel, r.queue, exchange, config, p.logger)
		},
		Bind: func(channel *amqp091.Channel) error {
			if exchange == "" {
				return nil
			}
			if err := builder.ExchangeDeclare(channel, exchange, config); err != nil {
				return err
			}
			return channel.QueueBind(r.queue, bindingKey(config, r.queue), exchange, false, config.QueueBind.Arguments)
		},
	}
}

func bindingKey(config amqp.Config, queue string) string {
	if config.QueueBind.GenerateRoutingKey == nil {
		return ""
	}
	return config.QueueBind.GenerateRoutingKey(queue)
}

// describeQueue logs, once, what the broker may do to a queue that is not known to have a dead-letter route.
func (p *Preset) describeQueue(r *route, adopted, brokerRejects bool) {
	_, routed := r.wanted[topology.DeadLetterExchange]
	_, theirOwn := r.theirs[topology.DeadLetterExchange]
	declared := p.settings.Topology.Declare
	if r.parked || !p.firstTime("queue "+r.queue) {
		return
	}

	var risk string
	switch {
	case routed && !adopted && (declared || theirOwn):
		return
	case brokerRejects:
		risk = "broker-reject destroys each rejected message"
	case r.quorum:
		risk = "the broker drops a message that crashes or restarts have returned more often than the delivery limit"
	}
	fields := watermill.LogFields{"queue": r.queue, "policy": fmt.Sprintf(
		`rabbitmqctl set_policy -p '%s' --apply-to queues '%s' '^%s$' '{"dead-letter-exchange":%q,"dead-letter-routing-key":%q}'`,
		p.address.VirtualHost, r.queue+"-dead-letter", regexp.QuoteMeta(r.queue), r.deadLetter.Exchange, r.deadLetter.RoutingKey)}
	switch {
	case risk != "":
		p.logger.Error("Queue is not known to have a dead-letter route; a policy gives it one", errors.New("without a route, "+risk), fields)
	case adopted:
		p.logger.Info("Queue exists without the dead-letter arguments, and is used as it is; "+
			"a policy makes the broker keep what it would drop", fields)
	}
}

// acksFirst reports whether some handler is in none mode, where even Watermill's subscriber does not wait for it.
func (p *Preset) acksFirst() bool {
	policies := append(slices.Collect(maps.Values(p.byHandler)), p.policy)
	return slices.ContainsFunc(policies, func(each *policy) bool { return each.AcknowledgeMode == AckNone })
}

// warnOfUnusedSettings is for Watermill's subscriber.
func (p *Preset) warnOfUnusedSettings() {
	var unused []string
	for key, set := range map[string]bool{
		"concurrency":   p.settings.Concurrency > 1 && !p.acksFirst(),
		"broker-reject": p.settings.BrokerReject,
		"drain-timeout": p.settings.DrainTimeout != DefaultSettings().DrainTimeout,
		"crash-limit":   p.settings.CrashLimit > 0,
	} {
		if set {
			unused = append(unused, key)
		}
	}
	if len(unused) > 0 && p.firstTime("unused settings") {
		slices.Sort(unused)
		p.logger.Error("Some settings have no effect on Watermill's subscriber",
			fmt.Errorf("Preset.NewSubscriber is needed for %s", strings.Join(unused, ", ")), nil)
	}
}
