package metrics

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/spillway/spillway/middleware"
)

// NewPublishObserver registers spillway_publishes_total{result}, and returns the observer that feeds it,
// for preset.WithPublishObserver. The results are those of [middleware.PublishResult].
// Observers made on the same registry share the metric.
func NewPublishObserver(registry prometheus.Registerer) (middleware.PublishObserver, error) {
	if registry == nil {
		return nil, errors.New("the registry is nil")
	}
	var err error
	publishes := register(registry, prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "spillway_publishes_total",
		Help: "Tries to publish a message with Spillway's publisher, by result. Only confirmed is a success.",
	}, []string{"result"}), &err)
	if err != nil {
		return nil, fmt.Errorf("cannot register Spillway's metrics: %w", err)
	}

	// Each series starts at 0, or increase() would miss the first failure.
	for _, result := range []middleware.PublishResult{
		middleware.PublishConfirmed, middleware.PublishUnroutable, middleware.PublishRefused, middleware.PublishBlocked,
		middleware.PublishUnknown, middleware.PublishUnreachable, middleware.PublishAborted,
	} {
		publishes.WithLabelValues(string(result))
	}
	count := func(result middleware.PublishResult, _ error) { publishes.WithLabelValues(string(result)).Inc() }
	return func(middleware.PublishEvent) func(middleware.PublishResult, error) { return count }, nil
}
