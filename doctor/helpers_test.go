package doctor_test

import (
	"fmt"
	"maps"
	"math"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	watermillamqp "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/spillway/spillway/doctor"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
)

// The clock that times a backtracking pattern stops by itself, some seconds after the last match.
func TestMain(m *testing.M) {
	testbroker.Main(m, goleak.IgnoreAnyFunction("github.com/dlclark/regexp2/v2.runClock"))
}

const hour = 3_600_000

// keys is a policy's definition.
type keys = map[string]any

// scene is a virtual host of the test's own, and a service whose retries wait an hour in the broker.
type scene struct {
	*testbroker.VirtualHost
	t        testing.TB
	settings preset.Settings
	config   doctor.Config
}

func newScene(t testing.TB) *scene { return sceneIn(t, testbroker.NewVirtualHost(t)) }

func sceneIn(t testing.TB, host *testbroker.VirtualHost) *scene {
	s := &scene{VirtualHost: host, t: t, settings: preset.DefaultSettings()}
	s.settings.Retry.MaxAttempts = 1
	s.settings.DelayedRetry = []time.Duration{time.Hour}
	s.config = doctor.Config{URL: s.URL, ManagementURL: s.ManagementURL, Settings: &s.settings, Timeout: testbroker.Patience}
	return s
}

// newSubscriber returns one that lasts until the end of the test.
func (s *scene) newSubscriber() (*preset.Preset, *preset.Subscriber) {
	rabbit, err := preset.New(watermillamqp.NewDurableQueueConfig(s.URL), s.settings, nil)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, rabbit.Close()) })
	subscriber, err := rabbit.NewSubscriber()
	require.NoError(s.t, err)
	return rabbit, subscriber
}

// declare leaves what a service of these queues leaves when it has stopped.
func (s *scene) declare(queues ...string) {
	rabbit, subscriber := s.newSubscriber()
	for _, queue := range queues {
		require.NoError(s.t, subscriber.SubscribeInitialize(queue))
	}
	require.NoError(s.t, subscriber.Close())
	require.NoError(s.t, rabbit.Close())
}

func (s *scene) serve(queue string, handler message.NoPublishHandlerFunc) {
	rabbit, subscriber := s.newSubscriber()
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(s.t, err)
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler("handler", queue, subscriber, handler)

	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(s.t.Context()) }()
	s.t.Cleanup(func() { assert.NoError(s.t, testbroker.Receive(s.t, stopped)) })
	testbroker.Receive(s.t, router.Running())
}

// declareWaitQueue declares one with Spillway's arguments, and these on top.
func (s *scene) declareWaitQueue(name string, arguments amqp.Table) {
	all := amqp.Table{
		"x-queue-type": "quorum", "x-message-ttl": hour, "x-delivery-limit": math.MaxInt32,
		"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
	}
	maps.Copy(all, arguments)
	s.DeclareQueue(name, all)
}

func (s *scene) setOperatorPolicy(name, pattern string, priority int, definition keys) {
	s.Request(http.MethodPut, "operator-policies/{vhost}/"+name,
		keys{"pattern": pattern, "priority": priority, "apply-to": "queues", "definition": definition})
}

func (s *scene) unbind(exchange, key, queue string) {
	s.Do(func(channel *amqp.Channel) error { return channel.QueueUnbind(queue, key, exchange, nil) })
}

func (s *scene) deleteExchange(name string) {
	s.Do(func(channel *amqp.Channel) error { return channel.ExchangeDelete(name, false, false) })
}

func (s *scene) send(queue string, n int, body string) {
	s.Publish("", queue, slices.Repeat([]amqp.Publishing{{Body: []byte(body), DeliveryMode: amqp.Persistent}}, n)...)
}

// look takes a queue's first message and hands it back. It reports whether there was one.
func (s *scene) look(queue string) (found bool) {
	s.Do(func(channel *amqp.Channel) error {
		delivery, ok, err := channel.Get(queue, false)
		if found = ok; !ok {
			return err
		}
		return delivery.Reject(true)
	})
	return found
}

func (s *scene) check() doctor.Report {
	s.t.Helper()
	report, err := doctor.Check(s.t.Context(), s.config)
	require.NoError(s.t, err)
	return report
}

// expect checks, and requires exactly these findings, each as "severity kind queue".
func (s *scene) expect(findings ...string) doctor.Report {
	s.t.Helper()
	report := s.check()
	require.ElementsMatch(s.t, findings, summarise(report), "%v", report.Findings)
	return report
}

func (s *scene) fix(report doctor.Report) {
	s.t.Helper()
	require.NotEmpty(s.t, report.Changes())
	require.NoError(s.t, doctor.Fix(s.t.Context(), s.config, report.Changes()))
}

func summarise(report doctor.Report) (findings []string) {
	for _, f := range report.Findings {
		findings = append(findings, fmt.Sprintf("%s %s %s", f.Severity, f.Kind, f.Queue))
	}
	return findings
}

func skipUnlessAll(t *testing.T) {
	if os.Getenv("SPILLWAY_TEST_ALL") != "1" {
		t.Skip("slow: set SPILLWAY_TEST_ALL=1 to run it")
	}
}
