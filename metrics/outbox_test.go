package metrics_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/metrics"
	"github.com/spillway/spillway/outbox"
)

var _ metrics.Outbox = (*outbox.Outbox)(nil)

type fixedOutbox struct {
	backlog outbox.Backlog
	err     error
}

func (o *fixedOutbox) Backlog(context.Context) (outbox.Backlog, error) { return o.backlog, o.err }

func TestOutboxMetricsShowTheBacklogOrThatItCannotBeRead(t *testing.T) {
	box := &fixedOutbox{backlog: outbox.Backlog{Messages: 7, Stuck: 2, Oldest: time.Minute}}
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, metrics.RegisterOutbox(registry, box))
	scrape := func() map[string]float64 {
		families, err := registry.Gather()
		require.NoError(t, err)
		values := map[string]float64{}
		for _, family := range families {
			values[family.GetName()] = family.GetMetric()[0].GetGauge().GetValue()
		}
		return values
	}
	require.Equal(t, map[string]float64{
		"spillway_outbox_messages": 7, "spillway_outbox_stuck_messages": 2, "spillway_outbox_oldest_age_seconds": 60, "spillway_outbox_readable": 1,
	}, scrape())

	box.err = errors.New("the database is down")
	require.Equal(t, map[string]float64{"spillway_outbox_readable": 0}, scrape())
}
