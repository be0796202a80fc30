package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/scheduler"
)

// WatchOneQueue registers the metrics of an idle queue, for which a preset would need a broker.
func WatchOneQueue(registry prometheus.Registerer) {
	s := scheduler.New(flow.SystemClock{}, nil)
	s.NewQueue(scheduler.QueueConfig{Name: "orders"})
	var intakes health.Intakes
	intakes.Watch(func() []health.Intake { return []health.Intake{{Queue: "orders", Held: &health.HeldKeys{}}} })
	registry.MustRegister(&queueCollector{schedulers: map[*scheduler.Scheduler]*health.Intakes{s: &intakes}})
}
