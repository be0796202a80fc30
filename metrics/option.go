package metrics

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/spillway/spillway/internal/bridge"
	"github.com/spillway/spillway/internal/health"
	"github.com/spillway/spillway/internal/scheduler"
	"github.com/spillway/spillway/preset"
)

// NewOption returns an option for preset.New that installs [NewObserver] and [NewPublishObserver], so give it in place of those.
// It also registers what an observer cannot know, since no event tells of a call that does not end:
//
//	spillway_calls_in_flight{handler_name, queue}
//	spillway_oldest_call_age_seconds{handler_name, queue}
//	spillway_queue_paused{handler_name, queue}
//	spillway_held_keys{queue}
//	spillway_oldest_held_key_age_seconds{queue}
//
// Presets on the same registry share their metrics.
func NewOption(registry prometheus.Registerer) (preset.Option, error) {
	observer, err := NewObserver(registry)
	if err != nil {
		return nil, err
	}
	publishes, err := NewPublishObserver(registry)
	if err != nil {
		return nil, err
	}
	queues := register(registry, &queueCollector{schedulers: map[*scheduler.Scheduler]*health.Intakes{}}, &err)
	if err != nil {
		return nil, fmt.Errorf("cannot register Spillway's metrics: %w", err)
	}
	return bridge.WithWatcher(queues.watch, []preset.Option{preset.WithObserver(observer), preset.WithPublishObserver(publishes)}).(preset.Option), nil
}

var (
	callsInFlight = queueGauge("spillway_calls_in_flight", "Messages that are with the handler.")
	oldestCallAge = queueGauge("spillway_oldest_call_age_seconds", "How long the oldest running call has run, or 0.")
	queuePaused   = queueGauge("spillway_queue_paused", "1 while the queue is paused by an order to the fleet, or its handler by Pause.")
)

func queueGauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{handlerLabel, "queue"}, nil)
}

// queueCollector asks the schedulers at each scrape, and so costs a message nothing.
type queueCollector struct {
	mu         sync.Mutex
	schedulers map[*scheduler.Scheduler]*health.Intakes
}

func (c *queueCollector) watch(s *scheduler.Scheduler, intakes *health.Intakes) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.schedulers[s] = intakes
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.schedulers, s)
	}
}

func (c *queueCollector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- callsInFlight
	descriptions <- oldestCallAge
	descriptions <- queuePaused
	descriptions <- heldKeys
	descriptions <- oldestHeldKeyAge
}

func (c *queueCollector) Collect(metrics chan<- prometheus.Metric) {
	c.mu.Lock()
	schedulers, presets := slices.Collect(maps.Keys(c.schedulers)), slices.Collect(maps.Values(c.schedulers))
	c.mu.Unlock()
	collectHeldKeys(metrics, presets)

	// Several subscriptions can have the same labels, and a repeated series would fail the whole scrape.
	type values struct{ calls, age, paused float64 }
	series := map[[2]string]values{}
	for _, s := range schedulers {
		for _, q := range s.Status() {
			labels := [2]string{strings.ToValidUTF8(q.Handler, "?"), strings.ToValidUTF8(q.Queue, "?")}
			v := series[labels]
			if v.calls += float64(q.Calls); q.Oldest != nil {
				v.age = max(v.age, time.Since(q.Oldest.Since).Seconds())
			}
			if q.QueuePaused || q.HandlerPaused {
				v.paused = 1
			}
			series[labels] = v
		}
	}
	for labels, v := range series {
		for description, value := range map[*prometheus.Desc]float64{callsInFlight: v.calls, oldestCallAge: v.age, queuePaused: v.paused} {
			metrics <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labels[:]...)
		}
	}
}
