package compat

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/testbroker"
)

// startConsumer runs a consumer, and passes on the lines that it prints. The returned function stops it gracefully.
func startConsumer(t *testing.T, lines chan<- string, command ...string) (stop func()) {
	child := exec.CommandContext(t.Context(), command[0], command[1:]...)
	child.Stderr = os.Stderr
	input, err := child.StdinPipe()
	require.NoError(t, err)
	output, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())

	exited := make(chan error, 1)
	go func() {
		for scanner := bufio.NewScanner(output); scanner.Scan(); {
			lines <- scanner.Text()
		}
		exited <- child.Wait()
	}()
	return func() {
		require.NoError(t, input.Close())
		require.NoError(t, testbroker.Receive(t, exited))
	}
}

func TestEachReleaseRunsBesideTodaysCode(t *testing.T) {
	onEachRelease(t, 1, func(t *testing.T, r release) {
		builds := r.build(t, "consumer")
		setups := []setup{
			{first: "release", second: "today", subscriber: "watermill", queueType: "classic"},
			{first: "today", second: "release", subscriber: "spillway", queueType: "classic"},
			{first: "release", second: "today", subscriber: "spillway", queueType: "quorum"},
			{first: "today", second: "release", subscriber: "watermill", queueType: "quorum"},
		}
		if r.number > 1 {
			setups = append(setups,
				setup{first: "release", second: "today", subscriber: "watermill", queueType: "quorum", keyedAndHigh: true},
				setup{first: "today", second: "release", subscriber: "spillway", queueType: "classic", keyedAndHigh: true})
			t.Run("each adds to the other's history", func(t *testing.T) { addToEachOthersHistory(t, builds) })
		}
		for _, s := range setups {
			t.Run("they finish each other's messages/"+s.String(), func(t *testing.T) { s.finishEachOthersMessages(t, builds) })
			t.Run("the release's queues are still declared/"+s.String(), func(t *testing.T) { s.compareDefinitions(t, builds) })
		}
	})
}

// setup is a service whose two replicas are of different versions. The first declares the queues.
type setup struct {
	first, second, subscriber, queueType string
	// keyedAndHigh sends messages through the .keyed.high wait queue and the .return exchange, which the second release added.
	keyedAndHigh bool
}

func (s setup) String() string {
	name := fmt.Sprintf("%s declares, %s subscriber, %s queue", s.first, s.subscriber, s.queueType)
	if s.keyedAndHigh {
		name += ", routing keys and priorities"
	}
	return name
}

func (s setup) settings(errorQueue, deadQueue string) string {
	settings := fmt.Sprintf(`
spillway:
  retry.max-attempts: 1
  delayed-retry: [50ms, 50ms]
  requeue-pause: 5ms
  topology:
    queue-type: %s
    error: {exchange: %s, queue: %[2]s}
    dead-letter: {exchange: %s, queue: %[3]s}`, s.queueType, errorQueue, deadQueue)
	if s.keyedAndHigh {
		settings += `
    keep-routing-key: true
    priorities: true`
	}
	return settings
}

// replicas are the running consumers of a setup.
type replicas struct {
	*testbroker.Client
	queue, errorQueue, deadQueue string
	waitQueues                   []string
	// lines has what the consumers print.
	lines chan string
	stops []func()
}

func (s setup) start(t *testing.T, builds string) *replicas {
	client := testbroker.Shared(t)
	r := &replicas{Client: client, queue: client.Name("work"), errorQueue: client.Name("error"), deadQueue: client.Name("dead"), lines: make(chan string, 100)}
	client.Name("work.return")
	for _, suffix := range []string{"", ".keyed", ".keyed.high"} {
		r.waitQueues = append(r.waitQueues, client.Name("work.wait.50ms"+suffix))
	}
	for i, version := range []string{s.first, s.second} {
		r.stops = append(r.stops, startConsumer(t, r.lines,
			filepath.Join(builds, version), "consume", client.URL, r.queue, s.subscriber, s.settings(r.errorQueue, r.deadQueue)))
		testbroker.Eventually(t, version+" consumes", func() bool { return client.Inspect(r.queue).Consumers == i+1 })
	}
	return r
}

func (r *replicas) stop() {
	for _, stop := range r.stops {
		stop()
	}
}

func (s setup) finishEachOthersMessages(t *testing.T, builds string) {
	t.Parallel()
	r := s.start(t, builds)
	exchange, routingKey, priority := "", r.queue, uint8(0)
	if s.keyedAndHigh {
		exchange, routingKey, priority = r.Name("orders"), "order.placed", 9
		r.Bind(exchange, "direct", routingKey, r.queue)
	}

	// Each body says which version makes each attempt, and how that ends.
	scripts := map[string]string{
		"release:fail today:succeed":           "today handled after 2",
		"today:fail release:succeed":           "release handled after 2",
		"release:fail today:fail release:fail": "release republished after 3",
		"today:fail release:fail today:fail":   "today republished after 3",
		"release:fail today:poison":            "today rejected after 2",
		"today:fail release:poison":            "release rejected after 2",
	}
	// One message at a time: with two, each consumer could keep requeueing the one that is meant for the other.
	awaitEnd := func() {
		script, end, _ := strings.Cut(testbroker.Receive(t, r.lines), " = ")
		require.Equal(t, scripts[script], end, script)
	}
	for script := range scripts {
		r.Publish(exchange, routingKey, amqp.Publishing{Body: []byte(script), Priority: priority, Headers: amqp.Table{"amount": int32(7)}})
		awaitEnd()
	}

	// Each parking queue has one message from each version. Replayed, they follow their scripts again.
	for version, parkingQueue := range map[string]string{s.first: r.errorQueue, s.second: r.deadQueue} {
		for range 2 {
			r.AwaitDepth(parkingQueue, 2)
			assert.Equal(t, "1", run(t, builds, "./"+version, "replay", r.URL, parkingQueue))
			awaitEnd()
		}
	}
	r.stop()
	assert.Empty(t, r.lines, "a message ended twice")

	for _, parked := range append(r.Take(r.errorQueue, 2), r.Take(r.deadQueue, 2)...) {
		script := string(parked.Body)
		require.Contains(t, scripts, script)
		delete(scripts, script)
		assert.Subset(t, parked.Headers, amqp.Table{"amount": int32(7), "spillway-queue": r.queue, "x-original-routingKey": routingKey}, script)
		assert.Equal(t, fmt.Sprint(len(strings.Fields(script))), fmt.Sprint(parked.Headers["spillway-attempts"]), script)
		assert.Equal(t, priority, parked.Priority, script)
	}
	for _, queue := range append(r.waitQueues, r.queue) {
		assert.Zero(t, r.Depth(queue), queue)
	}
}

// compareDefinitions checks names and arguments, which cannot change once a queue is declared.
func (s setup) compareDefinitions(t *testing.T, builds string) {
	t.Parallel()
	var release, today struct{ Queues, Exchanges, Bindings []map[string]any }
	printed := run(t, builds, "./release", "definitions", "orders", s.settings("error", "dead"))
	require.NoError(t, json.Unmarshal([]byte(printed), &release))
	require.NoError(t, json.Unmarshal([]byte(run(t, builds, "./today", "definitions", "orders", s.settings("error", "dead"))), &today))
	if s.keyedAndHigh {
		for _, name := range []string{`"orders.wait.50ms.keyed"`, `"orders.wait.50ms.keyed.high"`, `"orders.return"`} {
			require.Contains(t, printed, name)
		}
	}
	require.NotEmpty(t, release.Queues)
	assert.Subset(t, today.Queues, release.Queues)
	assert.Subset(t, today.Exchanges, release.Exchanges)
	assert.Subset(t, today.Bindings, release.Bindings)
}

// addToEachOthersHistory relies on a replay keeping only as much of the history header as it can read.
func addToEachOthersHistory(t *testing.T, builds string) {
	t.Parallel()
	r := setup{first: "release", second: "today", subscriber: "spillway", queueType: "classic"}.start(t, builds)
	r.Publish("", r.queue, amqp.Publishing{Body: []byte("release:fail today:poison")})
	testbroker.Receive(t, r.lines)
	versions := []string{"release", "today", "release"}
	for _, version := range versions {
		r.AwaitDepth(r.deadQueue, 1)
		require.Equal(t, "1", run(t, builds, "./"+version, "replay", r.URL, r.deadQueue))
		testbroker.Receive(t, r.lines)
	}
	r.stop()

	queue, err := errorqueue.Open(t.Context(), errorqueue.Config{URL: r.URL, Queue: r.deadQueue})
	require.NoError(t, err)
	defer queue.Close()
	var histories []errorqueue.History
	for parked, err := range queue.Messages(t.Context(), errorqueue.Selection{All: true}) {
		require.NoError(t, err)
		histories = append(histories, parked.History)
	}
	require.Len(t, histories, 1)
	history := histories[0]
	assert.Equal(t, len(versions), history.Count)
	assert.Equal(t, "no such account", history.FirstFailure.Error)
	assert.Equal(t, r.queue, history.FirstFailure.Origin)
	require.Len(t, history.Replays, len(versions))
	for _, replay := range history.Replays {
		assert.NotEmpty(t, replay.By)
		assert.True(t, replay.At.After(history.FirstFailure.At))
	}
}
