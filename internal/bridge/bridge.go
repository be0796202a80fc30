// Package bridge lets spillwaytest, tracing and metrics reach what package preset does not export.
//
// Package preset sets these functions when it is initialized. They cannot name its types, since it imports this package.
package bridge

import (
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/pipeline"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/middleware"
)

// Subscription is what a preset makes of its settings and options for one queue of a Subscriber.
type Subscription struct {
	Pipeline pipeline.Config
	Plan     *topology.Plan
	// OrderBy is nil unless the queue is ordered by key.
	OrderBy               func(*message.Message) string
	Concurrency, Prefetch int
}

// NewSubscription checks a preset.Settings and a []preset.Option as preset.New does, and needs no broker.
var NewSubscription func(settings, options any, queue string) (Subscription, error)

// TracingHooks returns the hooks for a broker with these nodes, each as host:port.
type TracingHooks func(nodes []string) (attempts attempt.Tracer, publishes middleware.PublishObserver)

// WithTracing returns the preset.Option that installs the hooks.
var WithTracing func(TracingHooks) any

// WithWatcher returns the preset.Option that applies a []preset.Option, and gives watcher the preset's scheduler and intakes until the preset is closed.
var WithWatcher func(watcher func(*scheduler.Scheduler, *health.Intakes) (stop func()), others any) any
