package metrics

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/spillway/spillway/internal/health"
)

// A key is held whether or not this process has seen its handler, so these have no handler's name.
var (
	heldKeys = prometheus.NewDesc("spillway_held_keys",
		"Keys of the whole queue that wait for a parked or delayed message.", []string{"queue"}, nil)
	oldestHeldKeyAge = prometheus.NewDesc("spillway_oldest_held_key_age_seconds",
		"How long the oldest held key has been held, or 0.", []string{"queue"}, nil)
)

func collectHeldKeys(metrics chan<- prometheus.Metric, presets []*health.Intakes) {
	byQueue := map[string]*health.HeldKeys{}
	for _, intakes := range presets {
		for _, intake := range intakes.All() {
			if intake.Held != nil {
				byQueue[strings.ToValidUTF8(intake.Queue, "?")] = intake.Held
			}
		}
	}
	for queue, held := range byQueue {
		var age time.Duration
		if held.Count > 0 {
			age = max(time.Since(held.Since), 0)
		}
		metrics <- prometheus.MustNewConstMetric(heldKeys, prometheus.GaugeValue, float64(held.Count), queue)
		metrics <- prometheus.MustNewConstMetric(oldestHeldKeyAge, prometheus.GaugeValue, age.Seconds(), queue)
	}
}
