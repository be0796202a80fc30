package fleet

import (
	"errors"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

//ci:every-broker
func TestAPauseHoldsForEveryReplicaAndForOneThatStartsLater(t *testing.T) {
	onBothSubscribers(t, func(t *testing.T, s *service) {
		replicas := s.startReplicas(2)

		result, err := s.operator.Pause(t.Context(), s.work, byAna)
		require.NoError(t, err)
		assert.Len(t, result.Obeyed, 2)
		assert.NoError(t, result.LogErr)
		s.send(s.work, 40)
		s.assertStill(0)

		for _, r := range replicas {
			r.stop()
		}
		later := s.start()
		s.assertStill(0)
		if !s.isStock {
			assert.Equal(t, 40, s.Depth(s.work), "it takes not one message")
		}
		pause := s.awaitStates(fleet.Paused)[fleet.Paused].Pause
		assert.Equal(t, []string{"ana", "upgrade"}, []string{pause.By, pause.Reason})
		assert.NoError(t, later.Health())

		s.resume()
		s.awaitCalls(s.work, 40)
		assert.Empty(t, s.status().Orders)
		assert.Empty(t, later.logs.Captured()[watermill.ErrorLogLevel])

		log, err := s.operator.Log(t.Context(), 10)
		require.NoError(t, err)
		require.Len(t, log, 2)
		assert.Equal(t, fleet.Entry{At: log[0].At, By: "ana", Action: "pause", Queue: s.work, Reason: "upgrade", Count: 2}, log[0])
		assert.Equal(t, "resume", log[1].Action)
	})
}

func TestAPauseForATimeEndsByItself(t *testing.T) {
	onBothSubscribers(t, func(t *testing.T, s *service) {
		s.startReplicas(1)
		result, err := s.operator.Pause(t.Context(), s.work, fleet.Options{For: 8 * time.Second})
		require.NoError(t, err)
		s.send(s.work, 3)

		s.awaitCalls(s.work, 3)
		assert.False(t, s.callsOf(s.work)[0].Before(result.Order.Until))
		assert.Empty(t, s.status().Orders)
	})
}

func TestAPauseThatIsOverWhenItArrivesIsNotTakenToBeObeyed(t *testing.T) {
	s := onSharedBroker(t)
	s.startReplicas(1)
	s.pause()

	result, err := s.operator.Pause(t.Context(), s.work, fleet.Options{By: "deploy", For: time.Nanosecond})

	require.ErrorIs(t, err, fleet.ErrNotObeyed)
	require.NotNil(t, result.Replaced)
	assert.Equal(t, byAna.By, result.Replaced.By)
}

func TestAPauseCanBeEndedWhileItsServiceIsDown(t *testing.T) {
	s := onSharedBroker(t)
	only := s.startReplicas(1)[0]
	s.pause()
	only.stop()

	s.resume()

	s.send(s.work, 1)
	s.start()
	s.awaitCalls(s.work, 1)
}

func TestOrdersGivenAtOnceAllHoldForALaterReplica(t *testing.T) {
	s := onSharedBroker(t)
	first := s.startReplicas(1)[0]
	var giving sync.WaitGroup
	for _, queue := range []string{s.work, s.other} {
		giving.Go(func() { _, err := s.operator.Pause(t.Context(), queue, byAna); assert.NoError(t, err) })
		giving.Go(func() { _, err := s.operator.Limit(t.Context(), queue, 5, byAna); assert.NoError(t, err) })
	}
	giving.Wait()
	first.stop()
	s.start()

	status := s.await("only the later replica is there", func(status fleet.Status) bool { return len(status.Replicas) == 1 })
	assert.Len(t, status.Orders, 4)
	require.Len(t, status.Replicas[0].Queues, 2)
	for _, q := range status.Replicas[0].Queues {
		assert.True(t, q.Pause != nil && q.Limit != nil, q.Queue)
	}
}

func TestAWrongOrderIsRefusedAndLeavesNoTrace(t *testing.T) {
	s := onSharedBroker(t)
	s.startReplicas(1)
	ctx := t.Context()
	refusal := func(_ fleet.Result, err error) error { return err }

	mistyped := refusal(s.operator.Pause(ctx, s.work+"s", byAna))
	require.ErrorIs(t, mistyped, fleet.ErrUnknownQueue)
	assert.ErrorContains(t, mistyped, `did you mean "`+s.work+`"?`)
	assert.ErrorIs(t, refusal(s.operator.ParkProbe(ctx, s.work, byAna)), fleet.ErrNoOutage)
	assert.ErrorContains(t, refusal(s.operator.Pause(ctx, s.work, fleet.Options{Reason: strings.Repeat("x", 1001)})), "at most 1000 bytes")
	assert.ErrorContains(t, refusal(s.operator.Pause(ctx, "", byAna)), "1 to 255 bytes")
	assert.ErrorContains(t, refusal(s.operator.Resume(ctx, s.work, fleet.Options{For: time.Hour})), "only a pause or a limit")
	for _, rate := range []float64{-1, math.NaN(), math.Inf(1)} {
		assert.ErrorContains(t, refusal(s.operator.Limit(ctx, s.work, rate, byAna)), "the rate must be")
	}

	assert.Empty(t, s.status().Orders)
	log, err := s.operator.Log(ctx, 10)
	require.NoError(t, err)
	assert.Empty(t, log)
}

//ci:every-broker
func TestAReplicaThatDoesNotAnswerIsNamedAndObeysWhenItWakes(t *testing.T) {
	s := onSharedBroker(t)
	s.startReplicas(1)[0].stop() // It stays in the roster, and is not waited for.
	s.await("the first has gone", func(status fleet.Status) bool { return len(status.Replicas) == 0 })
	s.startReplicas(1)
	proxy := testbroker.NewProxy(t, s.URL)
	s.config.Connection.AmqpURI, s.settings.Fleet.Version = proxy.URL, "frozen"
	s.startReplicas(1)
	s.awaitRoster("frozen")
	proxy.Silence()
	defer proxy.Up()

	result, err := s.newOperator(4*time.Second).Pause(t.Context(), s.work, byAna)

	require.ErrorIs(t, err, fleet.ErrNotObeyed)
	require.Len(t, result.Others, 1)
	assert.Equal(t, "frozen", result.Others[0].Version)
	assert.EqualError(t, err, "not all have obeyed: "+result.Others[0].Instance+" did not answer")
	assert.Len(t, result.Obeyed, 1)

	proxy.Up()
	s.awaitStates(fleet.Paused, fleet.Paused)
}

func TestAConsumerOutsideTheFleetIsNotTakenToHaveObeyed(t *testing.T) {
	onBothSubscribers(t, func(t *testing.T, s *service) {
		s.startReplicas(1)
		s.settings.Fleet.Service = ""
		s.start()
		testbroker.Eventually(t, "both consume", func() bool { return s.Inspect(s.work).Consumers == 2 })

		for range 2 {
			result, err := s.operator.Pause(t.Context(), s.work, byAna)
			require.ErrorIs(t, err, fleet.ErrNotObeyed)
			assert.Equal(t, 1, result.Outsiders)
		}
		s.resume()
	})
}

//ci:every-broker
func TestASingleActiveConsumerOutsideTheFleetIsNotTakenToHaveObeyed(t *testing.T) {
	s := onSharedBroker(t)
	s.config.Queue.Arguments, s.settings.Prefetch = amqp091.Table{"x-queue-type": "quorum", "x-single-active-consumer": true}, 1
	s.handle = func(*message.Message) error { return middleware.Unavailable(errors.New("it keeps the backlog")) }
	s.settings.Fleet.Service, s.settings.Outage.ProbeInterval = "", 30*time.Second
	s.start()
	s.send(s.work, 5)
	s.awaitCalls(s.work, 1)
	s.settings.Fleet.Service = "ledger"
	s.startReplicas(2)
	s.AwaitDepth(s.work, 4)

	result, err := s.operator.Pause(t.Context(), s.work, byAna)

	require.ErrorIs(t, err, fleet.ErrNotObeyed)
	assert.Equal(t, 1, result.Outsiders)
}

func TestAReplicaThatCannotBePausedSaysSo(t *testing.T) {
	t.Parallel()
	for reason, hinder := range map[string]func(*service){
		"acks each message": func(s *service) { s.outside = append(s.outside, stock.InstantAck) },
		"does not say which queue": func(s *service) {
			topics := 0
			s.other, s.config.Queue.GenerateName = s.work, func(topic string) string {
				if topics++; topics == 2 {
					return s.Name("second")
				}
				return topic
			}
		},
	} {
		t.Run(reason, func(t *testing.T) {
			s := onSharedBroker(t)
			s.isStock = true
			hinder(s)
			s.startReplicas(1)
			s.send(s.work, 1)
			s.awaitCalls(s.work, 1)

			_, err := s.operator.Pause(t.Context(), s.work, byAna)

			require.ErrorIs(t, err, fleet.ErrNotObeyed)
			assert.ErrorContains(t, err, reason)
			s.awaitStates(fleet.Running)
			s.resume()
		})
	}
}

func TestAReplicaThatStartsUnderAPauseSkipsNothingInAStream(t *testing.T) {
	s := onSharedBroker(t)
	s.config.Queue.Arguments, s.settings.Prefetch = amqp091.Table{"x-queue-type": "stream"}, 10
	first := s.startReplicas(1)[0]
	s.pause()
	first.stop()
	s.startReplicas(1)
	s.send(s.work, 5)
	s.resume()
	s.awaitCalls(s.work, 5)
}

func TestParkProbeParksOneMessageAndEndsTheOutage(t *testing.T) {
	onBothSubscribers(t, func(t *testing.T, s *service) {
		s.settings.Outage.ProbeInterval, s.settings.Outage.MaxProbeInterval = 20*time.Millisecond, 20*time.Millisecond
		s.handle = func(msg *message.Message) error {
			if msg.UUID == "m-0" {
				return middleware.Unavailable(errors.New("the customer's server is gone"))
			}
			return nil
		}
		s.startReplicas(1)
		s.send(s.work, 3)
		outage := s.awaitStates(fleet.InOutage)[fleet.InOutage].Outage
		assert.Equal(t, "m-0", outage.Probe)
		assert.Contains(t, outage.Error, "the customer's server is gone")

		result, err := s.operator.ParkProbe(t.Context(), s.work, byAna)

		require.NoError(t, err)
		assert.Len(t, result.Obeyed, 1)
		s.awaitStates(fleet.Running)
		s.AwaitDepth(s.work, 0)
		assert.Equal(t, "m-0", s.Take(s.settings.Topology.DeadLetter.Queue, 1)[0].Headers["_watermill_message_uuid"])
	})
}

func TestAPauseAndALimitCoverEveryPartition(t *testing.T) {
	s := onSharedBroker(t)
	s.settings.Queues = map[string]preset.QueueSettings{s.work: {OrderBy: "_watermill_message_uuid", Partitions: 4}}
	for _, name := range []string{"keys", "replicas", "lock", "part.0-of-4", "part.1-of-4", "part.2-of-4", "part.3-of-4"} {
		s.Name("work." + name) // to have it deleted
	}
	first := s.startReplicas(2)[0]
	s.send(s.work, 20)
	s.awaitCalls(s.work, 20)

	s.pause()
	s.send(s.work, 4*limit)
	first.stop()
	s.start()
	s.awaitStates(fleet.Paused, fleet.Paused)
	s.assertStill(20)

	_, err := s.operator.Limit(t.Context(), s.work, limit, byAna)
	require.NoError(t, err)
	s.mu.Lock()
	clear(s.calls)
	s.mu.Unlock()
	s.resume()
	s.assertWithinLimit()
}
