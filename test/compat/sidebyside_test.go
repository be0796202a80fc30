package compat

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

// buildConsumers builds testdata/consumer against the release and against today's code.
// It returns the folder with the two programs, which are named "release" and "today".
func buildConsumers(t *testing.T) string {
	programs, source := t.TempDir(), t.TempDir()
	archive := filepath.Join(programs, "release.tar")
	run(t, repository, "git", "archive", "--output", archive, releaseCommit(t))
	run(t, source, "tar", "-xf", archive)
	require.NoError(t, os.CopyFS(filepath.Join(source, "consumer"), os.DirFS("testdata/consumer")))

	// With -trimpath, the build cache serves each new copy of the release.
	run(t, source, "env", "GOWORK=off", "go", "build", "-trimpath", "-o", filepath.Join(programs, "release"), "./consumer")
	run(t, ".", "go", "build", "-trimpath", "-o", filepath.Join(programs, "today"), "./testdata/consumer")
	return programs
}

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

func TestTheReleaseAndTodaysCodeFinishEachOthersMessages(t *testing.T) {
	programs := buildConsumers(t)
	for _, setup := range []struct{ first, second, subscriber, queueType string }{
		{"release", "today", "watermill", "classic"},
		{"today", "release", "spillway", "classic"},
		{"release", "today", "spillway", "quorum"},
		{"today", "release", "watermill", "quorum"},
	} {
		t.Run(fmt.Sprintf("%s declares, %s subscriber, %s queue", setup.first, setup.subscriber, setup.queueType), func(t *testing.T) {
			t.Parallel()
			client := testbroker.Shared(t)
			queue, errorQueue, deadQueue := client.Name("work"), client.Name("error"), client.Name("dead")
			waitQueue := client.Name("work.wait.50ms")
			settings := fmt.Sprintf(`
spillway:
  retry.max-attempts: 1
  delayed-retry: [50ms, 50ms]
  requeue-pause: 5ms
  topology:
    queue-type: %s
    error: {exchange: %s, queue: %[2]s}
    dead-letter: {exchange: %s, queue: %[3]s}`, setup.queueType, errorQueue, deadQueue)

			lines := make(chan string, 100)
			var stops []func()
			for i, version := range []string{setup.first, setup.second} {
				stops = append(stops, startConsumer(t, lines, filepath.Join(programs, version), "consume", client.URL, queue, setup.subscriber, settings))
				testbroker.Eventually(t, version+" consumes", func() bool { return client.Inspect(queue).Consumers == i+1 })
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
				script, end, _ := strings.Cut(testbroker.Receive(t, lines), " = ")
				require.Equal(t, scripts[script], end, script)
			}
			for script := range scripts {
				client.Publish("", queue, amqp.Publishing{Body: []byte(script), Headers: amqp.Table{"amount": int32(7)}})
				awaitEnd()
			}

			// Each parking queue has one message from each version. Replayed, they follow their scripts again.
			for version, parkingQueue := range map[string]string{setup.first: errorQueue, setup.second: deadQueue} {
				for range 2 {
					client.AwaitDepth(parkingQueue, 2)
					assert.Equal(t, "1", run(t, programs, "./"+version, "replay", client.URL, parkingQueue))
					awaitEnd()
				}
			}
			for _, stop := range stops {
				stop()
			}
			assert.Empty(t, lines, "a message ended twice")

			for _, parked := range append(client.Take(errorQueue, 2), client.Take(deadQueue, 2)...) {
				script := string(parked.Body)
				require.Contains(t, scripts, script)
				delete(scripts, script)
				assert.Subset(t, parked.Headers, amqp.Table{"amount": int32(7), "spillway-queue": queue, "x-original-routingKey": queue}, script)
				assert.Equal(t, fmt.Sprint(len(strings.Fields(script))), fmt.Sprint(parked.Headers["spillway-attempts"]), script)
			}
			assert.Zero(t, client.Depth(queue)+client.Depth(waitQueue))
		})
	}
}
