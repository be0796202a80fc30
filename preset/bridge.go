package preset

import (
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/spillway/spillway/internal/bridge"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/internal/topology"
)

func init() {
	bridge.NewSubscription = func(settings, options any, queue string) (bridge.Subscription, error) {
		s, err := newSetup(settings.(Settings), options.([]Option))
		if err != nil {
			return bridge.Subscription{}, err
		}
		concurrency, prefetch := s.sizeOf(queue, s.settings.Prefetch)
		return bridge.Subscription{
			Concurrency: concurrency, Prefetch: prefetch,
			Pipeline: s.pipelineConfig(watermill.NopLogger{}, nil),
			Plan:     topology.NewPlan(s.topologyConfig(), s.ownWork(queue, nil)),
			OrderBy:  s.orderOf(queue),
		}, nil
	}
	bridge.WithWatcher = func(watcher func(*scheduler.Scheduler, *health.Intakes) (stop func()), others any) any {
		return Option(func(h *hooks) {
			*h = h.with(others.([]Option))
			h.watchers = append(h.watchers, watcher)
		})
	}
	bridge.WithTracing = func(hooksFor bridge.TracingHooks) any {
		return Option(func(h *hooks) { h.traceAttempt, h.tracePublish = hooksFor(h.nodes) })
	}
}

// withNodes puts first an option that tells the others where the broker is. An invalid address is refused later.
func withNodes(config amqp.Config, settings Settings, options []Option) []Option {
	nodes, _ := broker.Config{URI: config.Connection.AmqpURI, Addresses: settings.Addresses}.Nodes()
	return append([]Option{func(h *hooks) { h.nodes = nodes }}, options...)
}

func (p *Preset) startWatchers() {
	for _, watch := range p.hooks.watchers {
		stop := watch(p.pipeline.Scheduler, &p.intakes)
		p.closers.Go(func() {
			<-p.open.Done()
			stop()
		})
	}
}
