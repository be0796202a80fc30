package metrics_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	stock "github.com/ThreeDotsLabs/watermill/components/metrics"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/metrics"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

// series lists each series, a counter's with its count, and a histogram's with its sum too.
func series(registry prometheus.Gatherer, prefix string) (lines []string) {
	families, _ := registry.Gather()
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			line := family.GetName()
			for _, label := range metric.GetLabel() {
				line += fmt.Sprintf(" %s=%s", label.GetName(), label.GetValue())
			}
			if histogram := metric.GetHistogram(); histogram != nil {
				line += fmt.Sprintf(" count=%d sum=%v", histogram.GetSampleCount(), histogram.GetSampleSum())
			} else if metric.Counter != nil {
				line += fmt.Sprint(" ", metric.GetCounter().GetValue())
			}
			if strings.HasPrefix(line, prefix) {
				lines = append(lines, line)
			}
		}
	}
	return lines
}

func ExampleNewObserver() {
	registry := prometheus.NewRegistry()
	observer, err := metrics.NewObserver(registry)
	if err != nil {
		panic(err)
	}

	// Pass it to preset.New as preset.WithObserver(observer), which then calls it like this.
	observer(middleware.Event{Handler: "charge", Outcome: recoverer.Delayed, Kind: recoverer.Exhausted, Attempts: 3})

	fmt.Println(series(registry, "spillway_retries_total"))
	// Output: [spillway_retries_total handler_name=charge retry=delayed 1]
}

func TestTheMetricsCountARoutersWorkBesideWatermills(t *testing.T) {
	registry := prometheus.NewRegistry()
	forRetries, err := metrics.NewObserver(registry)
	require.NoError(t, err)
	forOutcomes, err := metrics.NewObserver(registry)
	require.NoError(t, err)

	pubSub := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	router := message.NewDefaultRouter(nil)
	stock.NewPrometheusMetricsBuilder(registry, "", "").AddPrometheusRouterMetrics(router)
	router.AddMiddleware(
		middleware.Recover{Recoverer: recoverer.Chain(nil, recoverer.Discard()), Observer: forOutcomes}.Middleware,
		middleware.Retry{Observer: forRetries}.Middleware,
	)
	router.AddConsumerHandler("charge", "orders", pubSub, func(msg *message.Message) error {
		if msg.UUID == "good" {
			return nil
		}
		return errors.New("no such account: " + msg.UUID)
	})
	go func() { _ = router.Run(t.Context()) }()
	defer router.Close()
	<-router.Running()
	for _, id := range []string{"good", "a", "b"} {
		require.NoError(t, pubSub.Publish("orders", message.NewMessage(id, nil)))
	}

	assert.Equal(t, []string{
		"spillway_attempts handler_name=charge count=3 sum=7",
		"spillway_last_parking_failure_timestamp_seconds handler_name=charge",
		"spillway_outcomes_total handler_name=charge kind= outcome=handled 1",
		"spillway_outcomes_total handler_name=charge kind=exhausted outcome=discarded 2",
		"spillway_parking_failures_total handler_name=charge 2",
		"spillway_retries_total handler_name=charge retry=local 4",
	}, series(registry, "spillway_"))
	assert.NotEmpty(t, series(registry, "handler_execution_time_seconds"))
}

// gauge returns the value of a gauge that has one series, or -1 if it has none.
func gauge(t *testing.T, registry prometheus.Gatherer, name string) float64 {
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		if family.GetName() == name {
			require.Len(t, family.GetMetric(), 1)
			return family.GetMetric()[0].GetGauge().GetValue()
		}
	}
	return -1
}

func TestAHandlersFirstOutcomeSetsTheTimesThatAlertsUse(t *testing.T) {
	const parked, failure = "spillway_last_parked_timestamp_seconds", "spillway_last_parking_failure_timestamp_seconds"
	for _, test := range []struct {
		event middleware.Event
		set   []string
	}{
		{middleware.Event{Outcome: recoverer.Handled}, nil},
		{middleware.Event{Outcome: recoverer.Delayed}, nil},
		{middleware.Event{Outcome: recoverer.Republished}, []string{parked}},
		{middleware.Event{Outcome: recoverer.Requeued, RecoverErr: errors.New("refused")}, []string{failure}},
		{middleware.Event{Outcome: recoverer.Rejected, RecoverErr: errors.New("refused")}, []string{parked, failure}},
	} {
		registry := prometheus.NewRegistry()
		observe, err := metrics.NewObserver(registry)
		require.NoError(t, err)
		before := float64(time.Now().Unix())
		observe(test.event)
		for _, name := range []string{parked, failure} {
			assert.Equal(t, slices.Contains(test.set, name), gauge(t, registry, name) >= before, "%s after %s", name, test.event.Outcome)
		}
	}
}

func TestAPauseSetsItsGaugeAndIsNoOutcome(t *testing.T) {
	registry := prometheus.NewRegistry()
	observe, err := metrics.NewObserver(registry)
	require.NoError(t, err)

	observe(middleware.Event{Handler: "charge", Outcome: recoverer.Paused})
	assert.Equal(t, 1.0, gauge(t, registry, "spillway_paused"))
	observe(middleware.Event{Handler: "charge", Outcome: recoverer.Resumed})
	assert.Equal(t, 0.0, gauge(t, registry, "spillway_paused"))
	assert.Equal(t, []string{"spillway_paused handler_name=charge"}, series(registry, "spillway_"))
}
