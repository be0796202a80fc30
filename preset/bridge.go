package preset

import (
	"github.com/ThreeDotsLabs/watermill"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/bridge"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/middleware"
)

func init() {
	bridge.NewSubscription = func(settings, options any, queue string) (bridge.Subscription, error) {
		s, err := newSetup(settings.(Settings), options.([]Option))
		if err != nil {
			return bridge.Subscription{}, err
		}
		return bridge.Subscription{
			Pipeline: s.pipelineConfig(watermill.NopLogger{}, nil),
			Plan:     topology.NewPlan(s.topologyConfig(), s.ownWork(queue, nil)),
			OrderBy:  s.orderOf(queue),
		}, nil
	}
	bridge.WithTracing = func(attempts attempt.Tracer, publishes middleware.PublishObserver) any {
		return Option(func(h *hooks) { h.traceAttempt, h.tracePublish = attempts, publishes })
	}
}
