package errorqueue_test

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/wire"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

var (
	all      = errorqueue.Selection{All: true}
	failedAt = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	classic  = amqp.Table{"x-queue-type": "classic"}
	quorum   = amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(math.MaxInt32)}
)

// scene is an open error queue, and a work queue for its messages to go back to.
type scene struct {
	*testbroker.Client
	t            testing.TB
	errors, work string
	queue        *errorqueue.Queue
	// onProgress, if set, sees each message go by.
	onProgress func(done int)
	// warnings are those of the queue that newScene opens.
	warnings []error
}

func newScene(t testing.TB, arguments amqp.Table) *scene {
	return newSceneOn(t, testbroker.Shared(t), arguments)
}

func newSceneOn(t testing.TB, client *testbroker.Client, arguments amqp.Table) *scene {
	s := &scene{Client: client, t: t, errors: client.Name("errors"), work: client.Name("work")}
	s.DeclareQueue(s.errors, arguments)
	s.DeclareQueue(s.work, classic)
	s.queue = s.openWith(errorqueue.Config{URL: client.URL, Warn: func(err error) { s.warnings = append(s.warnings, err) }})
	return s
}

func onBothQueueTypes(t *testing.T, test func(*testing.T, *scene)) {
	for name, arguments := range map[string]amqp.Table{"classic": classic, "quorum": quorum} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newScene(t, arguments))
		})
	}
}

func (s *scene) open(url string) *errorqueue.Queue {
	return s.openWith(errorqueue.Config{URL: url})
}

func (s *scene) openWith(config errorqueue.Config) *errorqueue.Queue {
	config.Queue = cmp.Or(config.Queue, s.errors)
	config.Progress = func(done, _ int) {
		if s.onProgress != nil {
			s.onProgress(done)
		}
	}
	queue, err := errorqueue.Open(s.t.Context(), config)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, queue.Close()) })
	return queue
}

// parked is a message as Spillway parks it.
func parked(origin, reason, body string) amqp.Publishing {
	return parkedAs(amqp.Delivery{Body: []byte(body)}, header.Failure{Queue: origin, Error: reason, LastAt: failedAt})
}

func parkedAs(d amqp.Delivery, failure header.Failure) amqp.Publishing {
	failure.Kind = "exhausted"
	copied, _ := wire.Copy(d, 128<<10, func(headers amqp.Table) {
		failure.Write(headers)
		headers[header.RetryCount] = int64(2)
	})
	return copied
}

func (s *scene) park(messages ...amqp.Publishing) { s.Publish("", s.errors, messages...) }

// parkNumbered parks messages with the bodies 0 to n-1, and returns those.
func (s *scene) parkNumbered(n int) (bodies []string) {
	messages := make([]amqp.Publishing, n)
	for i := range messages {
		bodies = append(bodies, strconv.Itoa(i))
		messages[i] = parked(s.work, fmt.Sprintf("order %d is %s", i, []string{"even", "odd"}[i%2]), bodies[i])
	}
	s.park(messages...)
	s.AwaitDepth(s.errors, n)
	return bodies
}

// deadLetter has the broker move msg from the work queue to the error queue.
func (s *scene) deadLetter(msg amqp.Publishing) {
	depth := s.Depth(s.errors)
	s.DeleteQueue(s.work)
	s.DeclareQueue(s.work, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.errors})
	s.Bind(s.Name("events"), "direct", "order.placed", s.work)
	s.Publish(s.Name("events"), "order.placed", msg)
	s.Do(func(channel *amqp.Channel) error {
		delivery, _, err := channel.Get(s.work, false)
		if err != nil {
			return err
		}
		return delivery.Reject(false)
	})
	s.AwaitDepth(s.errors, depth+1)
}

func (s *scene) list(selection errorqueue.Selection) (messages []errorqueue.Message) {
	for msg, err := range s.queue.Messages(s.t.Context(), selection) {
		require.NoError(s.t, err)
		messages = append(messages, msg)
	}
	return messages
}

func (s *scene) bodies(selection errorqueue.Selection) (bodies []string) {
	for _, msg := range s.list(selection) {
		bodies = append(bodies, string(msg.Delivery.Body))
	}
	return bodies
}

func (s *scene) takeBodies(queue string, n int) (bodies []string) {
	for _, delivery := range s.Take(queue, n) {
		bodies = append(bodies, string(delivery.Body))
	}
	return bodies
}

func (s *scene) replay(selection errorqueue.Selection, options errorqueue.ReplayOptions) errorqueue.Report {
	report, err := s.queue.Replay(s.t.Context(), selection, options)
	require.NoError(s.t, err)
	return report
}
