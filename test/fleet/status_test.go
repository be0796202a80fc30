package fleet

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/orders"
	"github.com/spillway/spillway/internal/fleet/transport"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/metrics"
	"github.com/spillway/spillway/preset"
)

// hangOn makes the handler of one message wait until the test ends, or release is called.
func (s *service) hangOn(id string) (release func()) {
	released := make(chan struct{})
	s.handle = func(msg *message.Message) error {
		if msg.UUID == id {
			select {
			case <-released:
			case <-s.t.Context().Done():
			}
		}
		return nil
	}
	return func() { close(released) }
}

// awaitRoster waits until a replica of this version has announced itself.
func (s *service) awaitRoster(version string) {
	var entries <-chan amqp091.Delivery
	connection, err := amqp091.Dial(s.URL)
	require.NoError(s.t, err)
	defer connection.Close()
	channel, err := connection.Channel()
	require.NoError(s.t, err)
	require.NoError(s.t, channel.Qos(1000, 0, false))
	entries, err = channel.Consume(transport.Roster.Name(s.settings.Fleet.Prefix), "", false, false, false, false, amqp091.Table{"x-stream-offset": "first"})
	require.NoError(s.t, err)
	for a := (orders.Announcement{}); a.Version != version || len(a.Queues) < 2; {
		_ = json.Unmarshal(testbroker.Receive(s.t, entries).Body, &a)
	}
}

func TestTheStatusShowsEachReplicaItsRatesAndItsOldestCall(t *testing.T) {
	onBothSubscribers(t, func(t *testing.T, s *service) {
		release := s.hangOn("m-5")
		r := s.startReplicas(1)[0]
		s.send(s.work, 6)
		s.awaitCalls(s.work, 6)

		replica := s.status().Replicas[0]
		host, err := os.Hostname()
		require.NoError(t, err)
		assert.Equal(t, []any{"ledger", "v1.4.0", host, true, ""}, []any{replica.Service, replica.Version, replica.Host, replica.Healthy, replica.FleetError})
		require.Len(t, replica.Queues, 2)
		assert.Equal(t, fleet.Queue{Queue: s.other, State: fleet.Running}, replica.Queues[0], "a queue shows before its first message")
		work := replica.Queues[1]
		require.NotNil(t, work.Oldest)
		assert.Equal(t, []any{"book", fleet.Running, 1, "m-5", "running"}, []any{work.Handler, work.State, work.Calls, work.Oldest.Message, work.Oldest.Step})
		assert.Positive(t, work.Oldest.Seconds)
		assert.Positive(t, work.SuccessRate)
		assert.Zero(t, work.FailureRate)

		release()
		r.Pause("book")
		assert.True(t, s.awaitStates(fleet.Paused)[fleet.Paused].PausedInProcess)
	})
}

func TestAHungHandlerShowsAsStuck(t *testing.T) {
	testbroker.Slow(t)
	s := onSharedBroker(t)
	s.hangOn("m-0")
	s.startReplicas(2)
	s.send(s.work, 1)
	s.awaitCalls(s.work, 1)

	time.Sleep(time.Minute - 5*time.Second) // Only the time makes a call stuck.

	assert.Equal(t, "m-0", s.awaitStates(fleet.Stuck, fleet.Running)[fleet.Stuck].Oldest.Message)
}

func TestAStandbyShowsAsOne(t *testing.T) {
	onBothSubscribers(t, func(_ *testing.T, s *service) {
		s.config.Queue.Arguments = amqp091.Table{"x-single-active-consumer": true}
		s.startReplicas(2)
		s.send(s.work, 1)
		s.awaitStates(fleet.Running, fleet.Standby)
	})
}

func TestTheStandbyOfAnExclusiveConsumerShowsAsOne(t *testing.T) {
	s := onSharedBroker(t)
	s.config.Consume.Exclusive = true
	active := s.startReplicas(2)[0]
	s.awaitStates(fleet.Running, fleet.Standby)
	active.stop()
	s.awaitStates(fleet.Running)
}

func TestWithoutAFleetTheMetricsShowAHungCallAndAPauseAndNothingIsDeclared(t *testing.T) {
	onBothSubscribers(t, func(t *testing.T, s *service) {
		registry := prometheus.NewRegistry()
		option, err := metrics.NewOption(registry)
		require.NoError(t, err)
		s.settings.Fleet.Service, s.options = "", []preset.Option{option}
		gauges := func() map[string]float64 {
			families, err := registry.Gather()
			require.NoError(t, err)
			values := map[string]float64{}
			for _, family := range families {
				for _, metric := range family.GetMetric() {
					if labels := metric.GetLabel(); len(labels) == 2 && labels[0].GetValue() == "book" && labels[1].GetValue() == s.work {
						values[strings.TrimPrefix(family.GetName(), "spillway_")] = metric.GetGauge().GetValue()
					}
				}
			}
			return values
		}
		release := s.hangOn("m-0")
		r := s.start()
		s.send(s.work, 1)
		s.awaitCalls(s.work, 1)

		hung := gauges()
		assert.Equal(t, []float64{1, 0}, []float64{hung["calls_in_flight"], hung["queue_paused"]})
		assert.Greater(t, gauges()["oldest_call_age_seconds"], hung["oldest_call_age_seconds"])

		release()
		r.Pause("book")
		testbroker.Eventually(t, "the call has ended", func() bool { return gauges()["oldest_call_age_seconds"] == 0 })
		assert.Equal(t, map[string]float64{"calls_in_flight": 0, "oldest_call_age_seconds": 0, "queue_paused": 1}, gauges())
		r.stop()
		assert.Empty(t, gauges())
		assert.Error(t, s.Try(func(channel *amqp091.Channel) error {
			return channel.ExchangeDeclarePassive(s.settings.Fleet.Prefix, amqp091.ExchangeDirect, true, false, false, false, nil)
		}))
	})
}
