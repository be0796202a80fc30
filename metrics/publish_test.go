package metrics_test

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/metrics"
	"github.com/spillway/spillway/middleware"
)

func TestPublishesAreCountedByResultFromZero(t *testing.T) {
	registry := prometheus.NewRegistry()
	for _, result := range []middleware.PublishResult{middleware.PublishConfirmed, middleware.PublishConfirmed, middleware.PublishUnroutable} {
		observe, err := metrics.NewPublishObserver(registry)
		require.NoError(t, err)
		observe(middleware.PublishEvent{})(result, nil)
	}

	require.NoError(t, testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP spillway_publishes_total Tries to publish a message with Spillway's publisher, by result. Only confirmed is a success.
# TYPE spillway_publishes_total counter
spillway_publishes_total{result="aborted"} 0
spillway_publishes_total{result="blocked"} 0
spillway_publishes_total{result="confirmed"} 2
spillway_publishes_total{result="refused"} 0
spillway_publishes_total{result="unknown"} 0
spillway_publishes_total{result="unreachable"} 0
spillway_publishes_total{result="unroutable"} 1
`)))
}
