package preset

import (
	"context"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/fleet/member"
	"github.com/spillway/spillway/internal/fleet/transport"
	"github.com/spillway/spillway/internal/topology"
)

// Fleet makes a process one of a service's replicas, which operators can see, pause and limit together. See package fleet.
type Fleet struct {
	// Service (service) is the same for all replicas of a service. The default, empty, joins no fleet, and declares and sends nothing.
	Service string

	// Version (version) is shown beside the replica. The default is the main module's, as the Go toolchain has recorded it.
	Version string

	// Prefix (prefix) names the fleet's exchange, and begins the names of its queues. Default "spillway.fleet", also if empty.
	Prefix string
}

// RateLimitScope says whose calls count toward Policy.RateLimit.
type RateLimitScope string

const (
	// ScopeProcess gives each process the whole limit.
	ScopeProcess RateLimitScope = "process"
	// ScopeFleet has all replicas of Fleet.Service share each handler's limit.
	ScopeFleet RateLimitScope = "fleet"
)

func (c *checks) fleet(s Settings) {
	c.require(len(s.Fleet.Service) <= maxNameLength, "fleet.service", "be at most 255 bytes long", s.Fleet.Service)
	c.require(len(s.Fleet.Version) <= maxNameLength, "fleet.version", "be at most 255 bytes long", s.Fleet.Version)
	c.require(transport.IsPrefix(s.Fleet.Prefix), "fleet.prefix", transport.PrefixRule, s.Fleet.Prefix)
	c.require(oneOf(s.RateLimitScope, "", ScopeProcess, ScopeFleet), "rate-limit-scope", "be process or fleet", s.RateLimitScope)
	c.require(s.RateLimitScope != ScopeFleet || s.Fleet.Service != "", "rate-limit-scope", "be process unless fleet.service is set", s.RateLimitScope)
}

// identify lets the broker's management tools tell this preset's connections and consumers from another replica's.
func (p *Preset) identify(s source) source {
	if s.config.Consume.Consumer == "" {
		s.config.Consume.Consumer = p.identity.ConsumerTag()
	}
	s.dial.AMQP.Properties = p.identity.Properties(s.dial.AMQP.Properties)
	return s
}

// joinFleet does not wait for the broker. A consumer does, in awaitOrders.
func (p *Preset) joinFleet() {
	if p.settings.Fleet.Service == "" {
		return
	}
	p.member = member.New(member.Config{
		Identity: p.identity, Dial: p.source.dial, Prefix: p.settings.Fleet.Prefix, Reconnect: p.source.reconnect(),
		Declare: p.settings.Topology.Declare, SharesLimits: p.settings.RateLimitScope == ScopeFleet,
		Scheduler: p.pipeline.Scheduler, Intakes: &p.intakes, Health: p.Health, Logger: p.logger,
	})
	p.closers.Go(func() { p.member.Run(p.open) })
}

func (p *Preset) awaitOrders(ctx context.Context) {
	if p.member != nil {
		p.member.AwaitOrders(ctx)
	}
}

// define adds what the fleet declares, but for the inboxes, which last only as long as their connections.
func (f Fleet) define(d *topology.Definitions) {
	if f.Service == "" {
		return
	}
	exchange := transport.Exchange(f.Prefix)
	d.AddExchange(topology.Exchange{Name: exchange, Type: amqp091.ExchangeDirect, Durable: true})
	for _, s := range transport.Streams {
		d.AddQueue(s.Name(f.Prefix), true, false, s.Arguments())
		d.AddBinding(exchange, string(s), s.Name(f.Prefix), nil)
	}
}
