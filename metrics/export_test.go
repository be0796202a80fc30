package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/spillway/spillway/internal/flow"
	"github.com/spillway/spillway/internal/scheduler"
)

// WatchOneQueue registers the metrics of an idle queue, for which a preset would need a broker.
func WatchOneQueue(registry prometheus.Registerer) {
	s := scheduler.New(flow.SystemClock{}, nil)
	s.NewQueue(scheduler.QueueConfig{Name: "orders"})
	registry.MustRegister(&queueCollector{schedulers: map[*scheduler.Scheduler]struct{}{s: {}}})
}
