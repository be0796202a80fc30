package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

var byAna = fleet.Options{By: "ana", Reason: "upgrade"}

// service is replicas that each have two queues: work, which the tests act on, and other.
// A test changes its fields, and then starts replicas.
type service struct {
	*testbroker.Client
	t *testing.T

	isStock     bool
	work, other string
	config      amqp.Config
	settings    preset.Settings
	options     []preset.Option
	// outside is middleware before the preset's.
	outside  []message.HandlerMiddleware
	handle   func(*message.Message) error
	operator *fleet.Client

	mu       sync.Mutex
	calls    map[string][]time.Time
	warnings []string
}

func onBothSubscribers(t *testing.T, test func(*testing.T, *service)) {
	t.Parallel()
	for name, isStock := range map[string]bool{"Spillway's": false, "Watermill's": true} {
		t.Run(name, func(t *testing.T) {
			s := onSharedBroker(t)
			s.isStock = isStock
			test(t, s)
		})
	}
}

func onSharedBroker(t *testing.T) *service {
	t.Parallel()
	return newService(t, testbroker.Shared(t))
}

func newService(t *testing.T, client *testbroker.Client) *service {
	s := &service{
		Client: client, t: t, work: client.Name("work"), other: client.Name("other"),
		config: amqp.NewDurableQueueConfig(client.URL), settings: preset.DefaultSettings(),
		handle: func(*message.Message) error { return nil }, calls: map[string][]time.Time{},
	}
	s.settings.BrokerTimeout = testbroker.Patience
	s.settings.Fleet = preset.Fleet{Service: "ledger", Version: "v1.4.0", Prefix: client.FleetPrefix()}
	s.settings.Topology.Error.Exchange, s.settings.Topology.Error.Queue = client.Name("error.direct"), client.Name("error.queue")
	s.settings.Topology.DeadLetter.Exchange, s.settings.Topology.DeadLetter.Queue = client.Name("dlx_exchange"), client.Name("dlx_queue")
	s.operator = s.newOperator(testbroker.Patience)
	return s
}

func (s *service) newOperator(wait time.Duration) *fleet.Client {
	operator, err := fleet.New(fleet.Config{URL: s.URL, Prefix: s.settings.Fleet.Prefix, Wait: wait, Warn: func(warning error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.warnings = append(s.warnings, warning.Error())
	}})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = operator.Close() })
	return operator
}

type replica struct {
	*preset.Preset
	logs *watermill.CaptureLoggerAdapter
	stop func()
}

func (s *service) start() *replica {
	r := &replica{logs: watermill.NewCaptureLogger()}
	var err error
	r.Preset, err = preset.New(s.config, s.settings, r.logs, s.options...)
	require.NoError(s.t, err)
	var subscriber message.Subscriber
	if s.isStock {
		subscriber, err = amqp.NewSubscriber(r.Config(), watermill.NopLogger{})
	} else {
		subscriber, err = r.NewSubscriber()
	}
	require.NoError(s.t, err)

	router, handle := message.NewDefaultRouter(nil), s.handle
	router.AddMiddleware(s.outside...)
	router.AddMiddleware(r.Middleware)
	for name, queue := range map[string]string{"book": s.work, "mail": s.other} {
		router.AddConsumerHandler(name, queue, subscriber, func(msg *message.Message) error {
			s.mu.Lock()
			s.calls[queue] = append(s.calls[queue], time.Now())
			s.mu.Unlock()
			return handle(msg)
		})
	}
	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(context.Background()) }()
	select {
	case <-router.Running():
	case err := <-stopped:
		require.FailNow(s.t, "the router did not start", "%v", err)
	}
	r.stop = sync.OnceFunc(func() {
		assert.NoError(s.t, router.Close())
		assert.NoError(s.t, testbroker.Receive(s.t, stopped))
		assert.NoError(s.t, subscriber.Close())
		assert.NoError(s.t, r.Close())
	})
	s.t.Cleanup(r.stop)
	return r
}

// startReplicas returns when the operator sees them all.
func (s *service) startReplicas(n int) (replicas []*replica) {
	before := len(s.status().Replicas)
	for range n {
		replicas = append(replicas, s.start())
	}
	s.await("the replicas are seen", func(status fleet.Status) bool { return len(status.Replicas) == before+n })
	return replicas
}

func (s *service) status() fleet.Status {
	status, err := s.operator.Status(s.t.Context())
	require.NoError(s.t, err)
	return status
}

func (s *service) await(what string, reached func(fleet.Status) bool) (status fleet.Status) {
	s.t.Helper()
	// A status that misses a replica sits out its whole wait, and must leave time for the next.
	impatient := s.newOperator(5 * time.Second)
	defer impatient.Close()
	testbroker.Eventually(s.t, what, func() bool {
		var err error
		status, err = impatient.Status(s.t.Context())
		return err == nil && reached(status)
	})
	return status
}

// awaitStates waits until the replicas have the work queue in these states, and returns the queue as the first of each state has it.
func (s *service) awaitStates(want ...fleet.State) map[fleet.State]fleet.Queue {
	s.t.Helper()
	byState := map[fleet.State]fleet.Queue{}
	s.await(fmt.Sprint("the work queue is ", want), func(status fleet.Status) bool {
		var states []fleet.State
		for _, r := range status.Replicas {
			q := s.workOf(r)
			states, byState[q.State] = append(states, q.State), q
		}
		return slices.Equal(slices.Sorted(slices.Values(states)), slices.Sorted(slices.Values(want)))
	})
	return byState
}

func (s *service) workOf(r fleet.Replica) fleet.Queue {
	if at := slices.IndexFunc(r.Queues, func(q fleet.Queue) bool { return q.Queue == s.work }); at >= 0 {
		return r.Queues[at]
	}
	return fleet.Queue{}
}

func (s *service) send(queue string, n int) {
	messages := make([]amqp091.Publishing, n)
	for i := range messages {
		messages[i] = amqp091.Publishing{DeliveryMode: amqp091.Persistent, Headers: amqp091.Table{"_watermill_message_uuid": fmt.Sprint("m-", i)}}
	}
	s.Publish("", queue, messages...)
}

func (s *service) callsOf(queue string) []time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls[queue])
}

func (s *service) awaitCalls(queue string, n int) {
	s.t.Helper()
	testbroker.Eventually(s.t, fmt.Sprintf("%s has had %d calls", queue, n), func() bool { return len(s.callsOf(queue)) >= n })
}

// assertStill shows that the work queue gets no call, in the time that the other queue takes for many.
func (s *service) assertStill(calls int) {
	s.t.Helper()
	before := len(s.callsOf(s.other))
	s.send(s.other, 30)
	s.awaitCalls(s.other, before+30)
	assert.Len(s.t, s.callsOf(s.work), calls)
}

func (s *service) pause() {
	s.t.Helper()
	_, err := s.operator.Pause(s.t.Context(), s.work, byAna)
	require.NoError(s.t, err)
}

func (s *service) resume() {
	s.t.Helper()
	_, err := s.operator.Resume(s.t.Context(), s.work, byAna)
	require.NoError(s.t, err)
}

// awaitLog waits for an error line whose message and error together hold these texts.
func (r *replica) awaitLog(t *testing.T, texts ...string) {
	t.Helper()
	testbroker.Eventually(t, fmt.Sprintf("the log has %q", texts), func() bool {
		return slices.ContainsFunc(r.logs.Captured()[watermill.ErrorLogLevel], func(line watermill.CapturedMessage) bool {
			return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(fmt.Sprint(line.Msg, ": ", line.Err), text) })
		})
	})
}
