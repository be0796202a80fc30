package fleet

import (
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/view"
	"github.com/spillway/spillway/metrics"
	"github.com/spillway/spillway/preset"
)

func TestStatusAndMetricsShowAPartitionedQueuesHeldKeysOnce(t *testing.T) {
	s := onSharedBroker(t)
	registry := prometheus.NewRegistry()
	option, err := metrics.NewOption(registry)
	require.NoError(t, err)
	s.options = []preset.Option{option}
	s.settings.Queues = map[string]preset.QueueSettings{s.work: {OrderBy: "account", HoldKeys: 5, Partitions: 1}}
	s.Name("work.replicas")
	s.Name("work.part.0-of-1")
	s.HoldKey("ann", s.settings.Topology.Error.Queue)
	s.startReplicas(2)

	running := s.awaitStates(fleet.Running, fleet.Standby)[fleet.Running]
	assert.Equal(t, 1, running.HeldKeys)
	assert.Contains(t, view.Remarks(running), "1 of 1 partition")
	notices := view.Notices(s.status())
	held := slices.IndexFunc(notices, func(n view.Notice) bool { return n.Kind == "held" && n.Subject == s.work })
	require.GreaterOrEqual(t, held, 0, notices)
	assert.Contains(t, notices[held].Text, "1 key held")

	families, err := registry.Gather()
	require.NoError(t, err)
	gauges := map[string][]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			gauges[family.GetName()] = append(gauges[family.GetName()], metric.GetGauge().GetValue())
		}
	}
	assert.Equal(t, []float64{1}, gauges["spillway_held_keys"])
	assert.Greater(t, gauges["spillway_oldest_held_key_age_seconds"][0], time.Hour.Seconds())
}
