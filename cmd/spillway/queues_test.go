package main

import (
	"bufio"
	"fmt"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// newTwoQueues returns an operator at the preset's error queue, and the name of the dead-letter queue beside it.
func newTwoQueues(t *testing.T) (o *operator, deadLetters string) {
	t.Parallel()
	o = newOperator(t, nil)
	o.errors, deadLetters = o.Name("error.queue"), o.Name("dlx_queue")
	o.DeclareQueue(o.errors, nil)
	o.DeclareQueue(deadLetters, nil)
	return o, deadLetters
}

func TestSearchFindsWhatShowPrintsInEveryParkingQueue(t *testing.T) {
	o, deadLetters := newTwoQueues(t)
	o.park(failed(o.work, "boom", amqp.Delivery{Body: []byte(`{"order":48136,"name":"M\u00fcller"}`), CorrelationId: "corr-77"}))
	o.Publish("", deadLetters, failed(o.work, "boom", amqp.Delivery{
		Body: gzipped("dear Müller"), ContentEncoding: "gzip", Headers: amqp.Table{"tenant": "acme"},
	}))
	id := regexp.MustCompile(`[0-9a-f]{12}`).FindString(o.run("list").stdout)

	for typed, counts := range map[string]string{
		"müller": "1 1", `"order": 48136`: "1 0", "corr-77": "1 0", id[:8]: "1 0", "tenant  acme": "0 1", "failed": "0 0",
	} {
		got := o.run("search", "--queue", deadLetters, typed)
		assert.Equal(t, exitDone, got.code)
		assert.Regexp(t, fmt.Sprintf(`errors: %c message.*\n.*dlx_queue: %c message`, counts[0], counts[2]), got.stderr, typed)
	}
	assert.Contains(t, o.run("list", "--queue", deadLetters).stderr, "only the last counts: "+deadLetters)
	assert.Contains(t, o.run("search", "--queue", deadLetters, "dear").stdout, "body: dear Müller")
	assert.Contains(t, o.run("search", "--queue", deadLetters, "dear", "--json").stdout, `{"queue":"`+deadLetters+`","id":`)
	assert.Contains(t, o.run("drop", "--search", "corr-77", "--yes").stdout, "Dropped 1 message")
}

func TestReplayTakesEveryParkingQueueAndNoMessageTwice(t *testing.T) {
	o, deadLetters := newTwoQueues(t)
	// What is replayed to this queue fails again at once, into the queue that is replayed next.
	failing := o.Name("failing")
	o.DeclareQueue(failing, amqp.Table{"x-message-ttl": int32(0), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": deadLetters})
	o.park(failed(failing, "boom", amqp.Delivery{}))
	o.Publish("", deadLetters, failed(o.work, "boom", amqp.Delivery{MessageId: "second"}))
	assert.Contains(t, o.run("replay", "--all-queues", "--queue", deadLetters, "--limit", "1", "--dry-run").stdout, "Would replay 1 message")
	assert.Equal(t, exitDone, o.run("replay", "--all-queues", "--queue", deadLetters, "second", "--dry-run").code)
	assert.Equal(t, exitNotFound, o.run("replay", "--all-queues", "--queue", deadLetters, "third", "--dry-run").code)
	o.keyboard = strings.NewReader("y\n")

	got := o.run("replay", "--all", "--all-queues", "--queue", deadLetters)

	require.Equal(t, exitDone, got.code, got.stderr)
	assert.Contains(t, got.stderr, "Replay 2 messages?")
	assert.Contains(t, got.stdout, "Replayed 1 message from errors.\nReplayed 1 message from "+deadLetters)
	o.Take(o.work, 1)
	o.Take(deadLetters, 1)

	o.Publish("", deadLetters, failed(o.work, "boom", amqp.Delivery{}))
	assert.Equal(t, exitDone, o.run("replay", "--all", "--all-queues", "--yes").code)
	assert.Equal(t, 1, o.Depth(deadLetters), "a queue that is not named is left alone")
}

func TestACommandWaitsItsTurnIfItIsAskedTo(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.parkOrders(1)
	other, err := amqp.Dial(o.URL)
	require.NoError(t, err)
	defer other.Close()
	channel, err := other.Channel()
	require.NoError(t, err)
	_, err = channel.Consume(o.errors, "", false, false, false, false, nil)
	require.NoError(t, err)
	assert.Contains(t, o.run("list").stderr, "add --wait")
	assert.Contains(t, o.run("list", "--wait", "1ms").stderr, "still busy after 1ms")

	waiting := o.process("replay", "--all", "--yes", "--wait", "1m")
	stderr, err := waiting.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, waiting.Start())
	line, _ := bufio.NewReader(stderr).ReadString('\n')
	assert.Contains(t, line, "waiting up to 1m0s for a turn")
	require.NoError(t, other.Close())

	require.NoError(t, waiting.Wait())
	o.Take(o.work, 1)
}

func TestDuplicatesThatShareAnIDAreNamedAsSuch(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.park(failed(o.work, "boom", amqp.Delivery{}), failed(o.work, "boom", amqp.Delivery{}))
	id := regexp.MustCompile(`[0-9a-f]{12}`).FindString(o.run("export", "-o", "-").stdout)

	assert.Contains(t, o.run("show", id).stderr, "2 messages are exact duplicates")
	assert.Contains(t, o.run("drop", id, "--dry-run").stderr, "--limit 1")
}
