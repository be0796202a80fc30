package main

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStatsShowWhatFailedAndWhy(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	require.Equal(t, result{stdout: "errors holds 0 messages.\n"}, o.run("stats"))
	o.park(failed("orders", "order 1: connection refused", amqp.Delivery{}), failed("orders", "order 2: connection refused", amqp.Delivery{}), amqp.Publishing{})

	assert.Equal(t, result{stdout: `errors holds 3 messages.

 COUNT  ORIGIN  FIRST FAILED (UTC)   LAST FAILED (UTC)
     2  orders  2026-03-01 12:00:00  2026-03-01 12:01:00
        order *: connection refused
     1  -       -                    -
        (no error recorded)
`}, o.run("stats"))
	assert.JSONEq(t, `{"queue":"errors","depth":3,"selected":2,"groups":[{"origin":"orders","error":"order *: connection refused",
		"count":2,"first_failed_at":"2026-03-01T12:00:00Z","last_failed_at":"2026-03-01T12:01:00Z"}]}`,
		o.run("stats", "--json", "--older-than", "1d12h").stdout)
}

func TestListPrintsOneJSONObjectToALine(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.park(failed("orders", "boom", amqp.Delivery{MessageId: "m", Body: []byte("body")}), amqp.Publishing{})

	lines := strings.Split(strings.TrimSpace(o.run("list", "--json").stdout), "\n")

	require.Len(t, lines, 2)
	var first messageJSON
	require.NoError(t, json.Unmarshal([]byte(lines[0]), &first))
	assert.JSONEq(t, `{"id":"`+first.ID+`","message_id":"m","origin":"orders","topic":"","handler":"ship","kind":"exhausted","error":"boom",
		"attempts":3,"retries":0,"first_failed_at":"2026-03-01T12:00:00Z","last_failed_at":"2026-03-01T12:01:00Z","body_bytes":4}`, lines[0])
	assert.Contains(t, o.run("show", first.ID).stdout, "boom")
}

func TestOutputFitsTheTerminal(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.width = 44
	o.park(failed("orders", strings.Repeat("żółć ", 40), amqp.Delivery{}))

	for _, command := range []string{"list", "stats"} {
		stdout := o.run(command).stdout
		assert.Contains(t, stdout, "żółć żół")
		for line := range strings.SplitSeq(stdout, "\n") {
			assert.LessOrEqual(t, utf8.RuneCountInString(line), o.width, line)
		}
	}
}

func TestShowPrintsEachBodyInTheFormThatSuitsIt(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	for body, want := range map[string]string{
		`{"order":42}`: "Body (JSON, 12 bytes)\n  {\n    \"order\": 42\n  }\n",
		"two\r\nlines": "Body (text, 10 bytes)\n  two\n  lines\n",
		"\x00\xffhi":   "Body (binary, 4 bytes)\n  00000000  00 ff 68 69 ",
		"":             "Body (empty)\n",
		deep:           "Body (text, 10000 bytes)\n  [[[",
	} {
		o.park(amqp.Publishing{Body: []byte(body)})
		assert.Contains(t, o.run("show", "--all").stdout, want)
	}
}

func TestShowPrintsTheStackPropertiesAndHeaders(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.park(amqp.Publishing{MessageId: "m", Headers: amqp.Table{
		"x-exception-message": "boom", "x-exception-stacktrace": "at Orders.java\n\tat Main.java", "tenant": int32(7),
	}})

	_, shown, _ := strings.Cut(o.run("show", "m").stdout, "\n")

	assert.Equal(t, `Message ID  m
Origin      -
Kind        external

Error
  boom

Stack
  at Orders.java
  	at Main.java

Properties
  message-id  m

Headers
  tenant  7

Body (empty)
`, shown)
}

func TestNothingInAMessageCanActOnTheTerminal(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	const hostile = "\x1b[2J\u009b\u202e\r\x7f"
	o.park(amqp.Publishing{MessageId: hostile, Type: hostile, Body: []byte("\u202e\r\u0085"), Headers: amqp.Table{
		"spillway-format": "1", "spillway-queue": hostile, "spillway-kind": hostile,
		"x-exception": hostile, "x-exception-stacktrace": hostile, hostile: amqp.Table{hostile: hostile},
	}})

	for _, command := range []string{
		"stats", "stats --json", "list", "list --json", "show --all", "export", "drop --all --dry-run", "replay --all --dry-run",
	} {
		got := o.run(strings.Fields(command)...)
		output := got.stdout + got.stderr
		assert.Contains(t, output, `\u202e`, command)
		assert.False(t, strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }), "%s: %q", command, output)
	}
}

func TestFlagsSelectByHeaderBodyHandlerAndKind(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.park(
		failed("orders", "boom", amqp.Delivery{Body: []byte("Oslo"), Headers: amqp.Table{"query": "a=1,b", "n": int32(7)}}),
		amqp.Publishing{Body: []byte("Lima"), Headers: amqp.Table{"reason_poisoned": "boom", "n": int32(7)}},
	)

	for flags, want := range map[string]string{
		"--header n=7 --header query=a=1,b": "Oslo", "--body LIM": "Lima", "--handler ship": "Oslo", "--kind poisoned": "Lima",
	} {
		shown := o.run(append([]string{"show"}, strings.Fields(flags)...)...).stdout
		assert.Contains(t, shown, want, flags)
		assert.NotContains(t, shown, "---", flags)
	}
}

func TestACommandThatFindsNothingPointsToTheOtherParkingQueue(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.errors = o.Name("error.queue")
	deadLetters := o.Name("dlx_queue")
	o.DeclareQueue(o.errors, nil)
	require.Empty(t, o.run("stats").stderr)
	o.DeclareQueue(deadLetters, nil)
	require.Empty(t, o.run("stats").stderr)
	o.Publish("", deadLetters, amqp.Publishing{MessageId: "order-1"})

	for _, line := range []string{"stats", "stats --json", "list", "show order-1", "export", "replay --all --yes", "drop order-1 --dry-run"} {
		stderr := o.run(strings.Fields(line)...).stderr
		assert.Equal(t, 1, strings.Count(stderr, "holds 1 message: add --queue "+deadLetters), "%s: %s", line, stderr)
	}
	assert.False(t, o.Take(deadLetters, 1)[0].Redelivered)
}

func TestStatsDoNotCallAWaitQueueEmpty(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.errors = o.Name("work.wait.10s")
	o.DeclareQueue(o.errors, quorum)

	assert.Contains(t, o.run("stats").stdout, "an unknown number")
	assert.Contains(t, o.run("stats", "--json").stdout, `"partial":true`)
	o.DeleteQueue(o.work)
	assert.Equal(t, exitFailed, o.run("stats").code)
}
