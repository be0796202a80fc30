package acceptance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"
	"strconv"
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
	"go.uber.org/goleak"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

func TestMain(m *testing.M) {
	if job := os.Getenv(crashJobEnv); job != "" {
		runCrashingConsumer(job)
	}
	log.SetOutput(io.Discard) // Watermill's conformance suite logs so much that it would bury a failure.
	var leaks []goleak.Option
	if os.Getenv("GORACE") == testbroker.NoRaceReports {
		// Watermill's subscriber leaves this behind if it is closed while it reconnects.
		leaks = append(leaks, goleak.IgnoreTopFunction("github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp.(*ConnectionWrapper).handleConnectionClose"))
	}
	testbroker.Main(m, leaks...)
}

type table = amqp091.Table

const pause = 30 * time.Millisecond

var errDown = errors.New("the bank is down")

func succeed(*message.Message) error { return nil }
func fail(*message.Message) error    { return errDown }
func refuse(*message.Message) error  { return middleware.Permanent(errDown) }

// fixture is one consumer of one queue, in a namespace of its own. A test changes its fields, and then starts it.
type fixture struct {
	*testbroker.Client
	t      *testing.T
	driver driver

	topic, queue, errorQueue, deadQueue string
	config                              amqp.Config
	settings                            preset.Settings
	options                             []preset.Option
	outside, inside                     []message.HandlerMiddleware
	withoutMiddleware                   bool

	logs   *watermill.CaptureLoggerAdapter
	events chan middleware.Event

	mu    sync.Mutex
	calls map[string][]time.Time
	// A subscriber cancels a delivery's context when it has sent the verdict.
	deliveries []context.Context
}

func on(t *testing.T, d driver) *fixture {
	t.Parallel()
	return newFixture(t, d, testbroker.Shared(t))
}

func newFixture(t *testing.T, d driver, client *testbroker.Client) *fixture {
	f := &fixture{
		Client: client, t: t, driver: d,
		queue: client.Name("work"), errorQueue: client.Name("error.queue"), deadQueue: client.Name("dlx_queue"),
		config:   amqp.NewDurableQueueConfig(client.URL),
		settings: preset.DefaultSettings(),
		logs:     watermill.NewCaptureLogger(),
		events:   make(chan middleware.Event, 100_000),
		calls:    map[string][]time.Time{},
	}
	f.topic = f.queue
	f.settings.Retry.InitialInterval, f.settings.RequeuePause, f.settings.BrokerTimeout = time.Millisecond, pause, testbroker.Patience
	f.settings.Topology.Error.Exchange, f.settings.Topology.Error.Queue = client.Name("error.direct"), f.errorQueue
	f.settings.Topology.DeadLetter.Exchange, f.settings.Topology.DeadLetter.Queue = client.Name("dlx_exchange"), f.deadQueue
	return f
}

// waitQueue returns the name of a wait queue, and has it deleted afterwards.
func (f *fixture) waitQueue(delay string) string { return f.Name("work.wait." + delay) }

// service is a running router.
type service struct {
	t          *testing.T
	rabbit     frontDoor
	subscriber message.Subscriber
	router     *message.Router
	cancel     context.CancelFunc
	stopped    chan error
	stop       func()
}

func (f *fixture) openPreset() frontDoor {
	observe := preset.WithObserver(func(event middleware.Event) { f.events <- event })
	rabbit, err := f.driver.open(f.config, f.settings, f.logs, append(slices.Clip(f.options), observe)...)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = rabbit.Close() })
	return rabbit
}

// prepare returns a service that has no handler yet.
func (f *fixture) prepare() *service {
	s := &service{t: f.t, rabbit: f.openPreset(), router: message.NewDefaultRouter(f.logs), stopped: make(chan error, 1)}
	var err error
	s.subscriber, err = f.driver.subscriber(s.rabbit, f.logs)
	require.NoError(f.t, err)
	s.router.AddMiddleware(f.noteDeliveries)
	s.router.AddMiddleware(f.outside...)
	if !f.withoutMiddleware {
		s.router.AddMiddleware(s.rabbit.Middleware)
	}
	s.router.AddMiddleware(f.inside...)
	s.router.AddMiddleware(f.countCalls)
	return s
}

func (s *service) run() *service {
	var ctx context.Context
	ctx, s.cancel = context.WithCancel(context.Background())
	go func() { s.stopped <- s.router.Run(ctx) }()
	select {
	case <-s.router.Running():
	case err := <-s.stopped:
		require.FailNow(s.t, "the router did not start", "%v", err)
	}
	s.stop = sync.OnceFunc(func() {
		defer s.cancel()
		assert.NoError(s.t, s.router.Close())
		assert.NoError(s.t, testbroker.Receive(s.t, s.stopped))
		assert.NoError(s.t, s.subscriber.Close())
		assert.NoError(s.t, s.rabbit.Close())
	})
	s.t.Cleanup(s.stop)
	return s
}

// stopByContext shuts down as a signal handler would.
func (s *service) stopByContext() {
	s.cancel()
	s.stopped <- testbroker.Receive(s.t, s.stopped)
	s.stop()
}

func (f *fixture) start(handler message.NoPublishHandlerFunc) *service {
	s := f.prepare()
	s.router.AddConsumerHandler("handler", f.topic, s.subscriber, handler)
	return s.run()
}

// initialize declares the topology without consuming.
func (f *fixture) initialize() error {
	rabbit := f.openPreset()
	defer rabbit.Close()
	subscriber, err := f.driver.subscriber(rabbit, f.logs)
	require.NoError(f.t, err)
	defer subscriber.Close()
	return subscriber.(message.SubscribeInitializer).SubscribeInitialize(f.topic)
}

func (f *fixture) noteDeliveries(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		f.mu.Lock()
		f.deliveries = append(f.deliveries, msg.Context())
		f.mu.Unlock()
		return h(msg)
	}
}

func (f *fixture) countCalls(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		f.mu.Lock()
		f.calls[msg.UUID] = append(f.calls[msg.UUID], time.Now())
		f.mu.Unlock()
		return h(msg)
	}
}

func (f *fixture) callsOf(id string) []time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.calls[id])
}

// failUntilCall returns a handler that first succeeds with a message at its nth call.
func (f *fixture) failUntilCall(n int) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		if len(f.callsOf(msg.UUID)) < n {
			return errDown
		}
		return nil
	}
}

// assertPaced checks that a message's calls were never closer together than gap.
func (f *fixture) assertPaced(id string, gap time.Duration) {
	f.t.Helper()
	calls := f.callsOf(id)
	require.Greater(f.t, len(calls), 1)
	for i := 1; i < len(calls); i++ {
		assert.GreaterOrEqual(f.t, calls[i].Sub(calls[i-1]), gap, "before call %d", i+1)
	}
}

func order(id string, headers ...table) amqp091.Publishing {
	all := table{amqp.DefaultMessageUUIDHeaderKey: id}
	for _, more := range headers {
		maps.Copy(all, more)
	}
	return amqp091.Publishing{Headers: all, Body: []byte(id), DeliveryMode: amqp091.Persistent}
}

func numbered(n int) (orders []amqp091.Publishing) {
	for i := range n {
		orders = append(orders, order(strconv.Itoa(i)))
	}
	return orders
}

func (f *fixture) send(messages ...amqp091.Publishing) { f.Publish("", f.queue, messages...) }

// fillUp sends numbered messages until the queue refuses one, and returns how many it took.
func (f *fixture) fillUp() (taken int) {
	f.Do(func(channel *amqp091.Channel) error {
		if err := channel.Confirm(false); err != nil {
			return err
		}
		for _, next := range numbered(100) {
			confirmation, err := channel.PublishWithDeferredConfirm("", f.queue, false, false, next)
			if err != nil || !confirmation.Wait() {
				return err
			}
			taken++
		}
		return errors.New("the queue has no end")
	})
	return taken
}

// await returns the next n events with this outcome, and passes over the others.
func (f *fixture) await(outcome recoverer.Outcome, n int) (events []middleware.Event) {
	f.t.Helper()
	for deadline := time.After(testbroker.Patience); len(events) < n; {
		select {
		case event := <-f.events:
			if event.Outcome == outcome {
				events = append(events, event)
			}
		case <-deadline:
			require.FailNow(f.t, fmt.Sprintf("%d of %d messages were %s", len(events), n, outcome), "errors logged: %v", f.logs.Captured()[watermill.ErrorLogLevel])
		}
	}
	return events
}

// finish stops the service once all that was sent has been settled. An outcome is reported before its
// message is acked, and Watermill's subscriber requeues what it has not acked when it is closed.
func (f *fixture) finish(s *service) {
	f.t.Helper()
	f.awaitUnsettled(0)
	s.stop()
}

func (f *fixture) awaitUnsettled(n int) {
	f.t.Helper()
	testbroker.Eventually(f.t, strconv.Itoa(n)+" messages are unsettled", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return n == len(slices.DeleteFunc(slices.Clone(f.deliveries), func(ctx context.Context) bool { return ctx.Err() != nil }))
	})
}

// countablePrefetch is the largest at which Watermill's subscriber loses no ack when it closes its channel.
// The broker holds acks back once a quorum queue has 32 unanswered, and its deliveries can run a prefetch ahead of its answers.
const countablePrefetch = 15

// prefetchToCount sets the prefetch for a test that ends in assertDepths.
func (f *fixture) prefetchToCount(prefetch int) {
	if f.settings.Prefetch = prefetch; f.mayLoseAcks() {
		f.settings.Prefetch = countablePrefetch
	}
}

func (f *fixture) mayLoseAcks() bool {
	quorum := cmp.Or[any](f.config.Queue.Arguments["x-queue-type"], f.settings.Topology.QueueType) == "quorum"
	return !f.driver.own && quorum && cmp.Or(f.settings.Prefetch, f.config.Consume.Qos.PrefetchCount) > countablePrefetch
}

// assertDepths checks where the messages are, once the consumer has stopped.
func (f *fixture) assertDepths(work, errors, dead int) {
	f.t.Helper()
	require.False(f.t, f.mayLoseAcks(), "handled messages may be back in the queue: use prefetchToCount")
	testbroker.Eventually(f.t, "the consumer is gone", func() bool { return f.Inspect(f.queue).Consumers == 0 })
	f.AwaitDepth(f.queue, work)
	f.AwaitDepth(f.errorQueue, errors)
	f.AwaitDepth(f.deadQueue, dead)
}

// logged returns the lines of level info and above that contain text.
func (f *fixture) logged(text string) (lines []string) {
	captured := f.logs.Captured()
	for _, entry := range slices.Concat(captured[watermill.ErrorLogLevel], captured[watermill.InfoLogLevel]) {
		if line := fmt.Sprint(entry.Msg, " ", entry.Err, " ", entry.Fields); strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

// declareFull declares a parking queue that refuses every message.
func (f *fixture) declareFull(queue string) {
	f.DeclareQueue(queue, table{"x-queue-type": "classic", "x-max-length": 0, "x-overflow": "reject-publish"})
}

// declareFilled is declareFull for a queue that is to take so many messages later.
// Deleting a full queue is no way to make room: the broker confirms, and drops, what arrives during the deletion.
func (f *fixture) declareFilled(queue string, length int) (empty func()) {
	f.DeclareQueue(queue, table{"x-queue-type": "classic", "x-max-length": length, "x-overflow": "reject-publish"})
	f.Publish("", queue, slices.Repeat([]amqp091.Publishing{order("earlier")}, length)...)
	return func() { f.Take(queue, length) }
}
