package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/wire"
)

// asCommand makes the test binary behave as spillway itself.
const asCommand = "SPILLWAY_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	testbroker.Main(m)
}

var quorum = amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(math.MaxInt32)}

// operator runs commands on an error queue of the test's own.
type operator struct {
	*testbroker.Client
	t            testing.TB
	errors, work string
	// keyboard, if set, makes standard input a terminal.
	keyboard io.Reader
	width    int
}

type result struct {
	code           int
	stdout, stderr string
}

func newOperator(t testing.TB, arguments amqp.Table) *operator {
	o := &operator{Client: testbroker.Shared(t), t: t}
	o.errors, o.work = o.Name("errors"), o.Name("work")
	o.DeclareQueue(o.errors, arguments)
	o.DeclareQueue(o.work, nil)
	return o
}

// run leaves the test's namespace out of what it returns.
func (o *operator) run(args ...string) result {
	var stdout, stderr bytes.Buffer
	c := &terminal{stdin: o.keyboard, stdout: &stdout, stderr: &stderr, canAsk: o.keyboard != nil, width: o.width}
	code := run(o.t.Context(), c, append([]string{"--url", o.URL, "--queue", o.errors, "--fleet-prefix", o.FleetPrefix()}, args...))
	shorten := strings.NewReplacer(o.errors, "errors", o.work, "work").Replace
	return result{code, shorten(stdout.String()), shorten(stderr.String())}
}

func (o *operator) process(args ...string) *exec.Cmd {
	command := exec.CommandContext(o.t.Context(), os.Args[0], append(args, "--queue", o.errors, "--fleet-prefix", o.FleetPrefix())...)
	// The race detector otherwise sleeps for a second at exit.
	command.Env = append(os.Environ(), asCommand+"=1", urlVariable+"="+o.URL, "GORACE=atexit_sleep_ms=0")
	return command
}

func failed(origin, reason string, d amqp.Delivery) amqp.Publishing {
	at := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	failure := header.Failure{Queue: origin, Handler: "ship", Kind: "exhausted", Error: reason, Attempts: 3, FirstAt: at, LastAt: at.Add(time.Minute)}
	copied, _ := wire.Copy(d, 128<<10, func(headers amqp.Table) { failure.Write(headers) })
	return copied
}

func (o *operator) park(messages ...amqp.Publishing) { o.Publish("", o.errors, messages...) }

// parkOrders parks messages whose IDs are order-0, order-1 and so on.
func (o *operator) parkOrders(n int) {
	messages := make([]amqp.Publishing, n)
	for i := range messages {
		id := fmt.Sprint("order-", i)
		messages[i] = failed(o.work, "cannot ship "+id+": connection refused", amqp.Delivery{MessageId: id})
	}
	o.park(messages...)
}
