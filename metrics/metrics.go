// Package metrics counts Spillway's retries and outcomes for Prometheus.
package metrics

import (
	"errors"
	"fmt"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

// handlerLabel is spelt as in Watermill's own metrics, so that queries can join the two.
const handlerLabel = "handler_name"

// NewObserver registers these metrics, and returns the observer that feeds them:
//
//	spillway_outcomes_total{handler_name, outcome, kind}
//	spillway_retries_total{handler_name, retry}
//	spillway_attempts{handler_name}
//	spillway_parking_failures_total{handler_name}
//	spillway_last_parked_timestamp_seconds{handler_name}
//	spillway_last_parking_failure_timestamp_seconds{handler_name}
//	spillway_paused{handler_name}
//
// No label comes from a message or an error. Observers made on the same registry share their metrics.
func NewObserver(registry prometheus.Registerer) (middleware.Observer, error) {
	if registry == nil {
		return nil, errors.New("the registry is nil")
	}
	var err error
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		options := prometheus.CounterOpts{Name: name, Help: help}
		return register(registry, prometheus.NewCounterVec(options, append([]string{handlerLabel}, labels...)), &err)
	}
	gauge := func(name, help string) *prometheus.GaugeVec {
		return register(registry, prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{handlerLabel}), &err)
	}
	m := instruments{
		outcomes:           counter("spillway_outcomes_total", "Deliveries, by what became of them and how they failed.", "outcome", "kind"),
		retries:            counter("spillway_retries_total", "Retries: local ones wait in the process, and delayed ones in the broker.", "retry"),
		parkingFailures:    counter("spillway_parking_failures_total", "Deliveries for which a recoverer failed, whether or not a fallback worked."),
		lastParked:         gauge("spillway_last_parked_timestamp_seconds", "When a message was last parked, in Unix time."),
		lastParkingFailure: gauge("spillway_last_parking_failure_timestamp_seconds", "When a recoverer last failed, in Unix time."),
		paused:             gauge("spillway_paused", "1 while the handler is paused, for an outage or by hand."),
		attempts: register(registry, prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "spillway_attempts",
			Help:    "Calls of the handler that a message took until it was handled, parked or discarded.",
			Buckets: []float64{1, 2, 3, 5, 10, 20, 50},
		}, []string{handlerLabel}), &err),
	}
	if err != nil {
		return nil, fmt.Errorf("cannot register Spillway's metrics: %w", err)
	}
	return m.observe, nil
}

func register[C prometheus.Collector](registry prometheus.Registerer, collector C, failures *error) C {
	err := registry.Register(collector)
	var taken prometheus.AlreadyRegisteredError
	if errors.As(err, &taken) {
		if existing, ok := taken.ExistingCollector.(C); ok {
			return existing
		}
	}
	*failures = errors.Join(*failures, err)
	return collector
}

type instruments struct {
	outcomes, retries, parkingFailures *prometheus.CounterVec
	attempts                           *prometheus.HistogramVec
	paused                             *prometheus.GaugeVec

	// Alerts use these times. A counter hides an event that comes before its first scrape,
	// and one that brings it back to the value that it had before a restart.
	lastParked, lastParkingFailure *prometheus.GaugeVec
}

func (m instruments) observe(event middleware.Event) {
	handler := strings.ToValidUTF8(event.Handler, "?")
	switch event.Outcome {
	case recoverer.Paused:
		m.paused.WithLabelValues(handler).Set(1)
		return
	case recoverer.Resumed:
		m.paused.WithLabelValues(handler).Set(0)
		return
	case recoverer.Retried:
		m.retries.WithLabelValues(handler, "local").Inc()
		return
	case recoverer.Delayed:
		m.retries.WithLabelValues(handler, "delayed").Inc()
	case recoverer.Republished, recoverer.Rejected:
		m.lastParked.WithLabelValues(handler).SetToCurrentTime()
		m.attempts.WithLabelValues(handler).Observe(float64(event.Attempts))
	case recoverer.Handled, recoverer.Discarded:
		m.attempts.WithLabelValues(handler).Observe(float64(event.Attempts))
	}
	m.outcomes.WithLabelValues(handler, string(event.Outcome), string(event.Kind)).Inc()

	// The series starts at 0, or increase() would miss the first failure.
	failures := m.parkingFailures.WithLabelValues(handler)
	if event.RecoverErr != nil {
		failures.Inc()
		m.lastParkingFailure.WithLabelValues(handler).SetToCurrentTime()
	}
}
