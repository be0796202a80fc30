package acceptance

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
)

const orderedJobEnv = "SPILLWAY_TEST_ORDERED_JOB"

type orderedJob struct {
	URL, Queue string
	Arguments  table
	Settings   preset.Settings
}

// runOrderedConsumer is a child process. It prints each message that it handles, until it is killed.
func runOrderedConsumer(t *testing.T, encoded string) {
	var job orderedJob
	require.NoError(t, json.Unmarshal([]byte(encoded), &job))
	config := amqp.NewDurableQueueConfig(job.URL)
	config.Queue.Arguments = job.Arguments
	rabbit, err := preset.New(config, job.Settings, nil)
	require.NoError(t, err)
	subscriber, err := rabbit.NewSubscriber()
	require.NoError(t, err)
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler("handler", job.Queue, subscriber, func(msg *message.Message) error {
		<-time.After(10 * ms)
		_, err := fmt.Println("handled", os.Getpid(), msg.Metadata.Get("customer"), msg.Metadata.Get("n"))
		return err
	})
	go func() {
		<-router.Running()
		fmt.Println("consuming")
	}()
	require.NoError(t, router.Run(context.Background()))
}

func TestTwoProcessesKeepTheOrderWhenTheActiveOneIsKilled(t *testing.T) {
	if job := os.Getenv(orderedJobEnv); job != "" {
		runOrderedConsumer(t, job)
	}
	f := on(t, spillways)
	f.config.Queue.Arguments = table{"x-queue-type": "quorum", "x-single-active-consumer": true}
	f.killOneOfTwoProcesses(func(workers int) { assert.Equal(t, 1, workers) })
}

func TestPartitionsKeepTheOrderWhenAReplicaIsKilled(t *testing.T) {
	if job := os.Getenv(orderedJobEnv); job != "" {
		runOrderedConsumer(t, job)
	}
	f := on(t, spillways)
	f.config.Queue.Arguments = table{"x-queue-type": "quorum"}
	f.partition(4)
	f.killOneOfTwoProcesses(func(int) {})
}

// killOneOfTwoProcesses tells beforeKill how many of them have handled a message.
func (f *fixture) killOneOfTwoProcesses(beforeKill func(workers int)) {
	const total = 500
	t := f.t
	f.orderByCustomer(8, 50)
	job, err := json.Marshal(orderedJob{f.URL, f.queue, f.config.Queue.Arguments, f.settings})
	require.NoError(t, err)

	// One pipe for both keeps their lines in the order of time.
	lines, output, err := os.Pipe()
	require.NoError(t, err)
	defer lines.Close()
	defer output.Close()
	require.NoError(t, lines.SetReadDeadline(time.Now().Add(2*testbroker.Patience)))
	scanner, processes := bufio.NewScanner(lines), map[string]*os.Process{}
	for range 2 {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=5m")
		child.Env, child.Stdout, child.Stderr = append(os.Environ(), orderedJobEnv+"="+string(job)), output, os.Stderr
		require.NoError(t, child.Start())
		t.Cleanup(func() { _ = child.Wait() })
		processes[strconv.Itoa(child.Process.Pid)] = child.Process
		require.True(t, scanner.Scan())
		require.Equal(t, "consuming", scanner.Text())
	}
	f.send(charges(total, 20)...)

	next, workers, handled := map[string]int{}, map[string]bool{}, 0
	for handled < total {
		require.True(t, scanner.Scan(), "%d were handled: %v", handled, scanner.Err())
		fields := strings.Fields(scanner.Text())
		require.Len(t, fields, 4, scanner.Text())
		pid, customer := fields[1], fields[2]
		workers[pid] = true
		// What the killed process had handled and not acked comes again.
		n, _ := strconv.Atoi(fields[3])
		require.LessOrEqual(t, n, next[customer], "%s has skipped ahead", customer)
		if n < next[customer] {
			continue
		}
		next[customer]++
		if handled++; handled == 150 {
			beforeKill(len(workers))
			require.NoError(t, processes[pid].Kill())
		}
	}
	assert.Len(t, workers, 2)
}

// Services have built this by hand, from the manual of an earlier release.
func TestShardsOnTheConsistentHashExchangeKeepEachKeysOrder(t *testing.T) {
	testbroker.Slow(t)
	t.Parallel()
	node := testbroker.PrivateWithPlugins(t, []string{"rabbitmq_consistent_hash_exchange"})
	f := newFixture(t, spillways, testbroker.Connect(t, node.URL()))
	f.orderByCustomer(4, 50)
	s, books := f.prepare(), newAccounts(t)
	var shards ledger
	for shard := range 4 {
		name := fmt.Sprint("payments.", shard)
		config := amqp.NewDurablePubSubConfig(f.URL, amqp.GenerateQueueNameConstant(name))
		config.Exchange.Type = "x-consistent-hash"
		config.QueueBind.GenerateRoutingKey = func(string) string { return "1" }
		config.Queue.Arguments = table{"x-single-active-consumer": true}
		subscriber, err := s.rabbit.(*preset.Preset).NewSubscriberFor(config)
		require.NoError(t, err)
		s.router.AddConsumerHandler(name, "payments", subscriber, books.check(func(*message.Message) error {
			shards.add(name)
			<-time.After(ms)
			return nil
		}))
	}
	s.run()
	for _, next := range charges(400, 40) {
		f.Publish("payments", next.Headers["customer"].(string), next)
	}
	books.await(t, 400)
	assert.Greater(t, shards.count(), 1)
}
