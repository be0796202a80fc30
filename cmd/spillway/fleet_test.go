package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/fleet"
	"github.com/spillway/spillway/internal/fleet/fleettest"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/middleware"
)

func TestAnOperatorSeesAnOutageAndSteersTheFleet(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	run := func(args ...string) result { return o.run(append(args, "--wait", "1m")...) }
	assert.Contains(t, run("status").stdout, "A running service joins the fleet with the setting fleet.service.")
	for range 2 {
		fleettest.StartReplica(t, o.Client, "led\x1b[2Jger", o.work, func(*message.Message) error { return middleware.Unavailable(errors.New("no route\nto \x1b[31mbank")) })
	}
	assert.Regexp(t, `^2 replicas on .*Nothing is wrong\.\n\nQUEUE .*\nwork +led\\x1b\[2Jger +2 running`, run("status").stdout)

	o.Publish("", o.work, amqp.Publishing{Headers: amqp.Table{"_watermill_message_uuid": "order-7"}})
	var shown string
	testbroker.Eventually(t, "the outage shows", func() bool { shown = run("status").stdout; return strings.Contains(shown, "OUTAGE") })
	assert.Regexp(t, `^2 replicas on .*\n\nOUTAGE work on .*\n  for .*, probe order-7: no route\\nto \\x1b\[31mbank\n`, shown)
	assert.NotContains(t, shown, "\x1b")
	assert.Equal(t, exitDone, run("park-probe", o.work).code)
	o.AwaitDepth(o.Name("dead"), 1)

	assert.Equal(t, result{stdout: "Limited work to 2.5 calls a second in all, on 2 replicas.\n"}, run("limit", o.work, "2.5"))
	assert.Regexp(t, `^Paused work on 2 replicas, until .* UTC\.\n$`, run("pause", o.work, "--reason", "upgrade", "--for", "2d", "--by", "ana").stdout)
	assert.Regexp(t, `\nPAUSED work\n  by ana, .* ago, for another .*: upgrade\nLIMITED work\n  to 2.5/s by `, run("status", o.work).stdout)
	var status struct {
		Replicas []struct {
			Service, Instance, Version string
			Queues                     []struct{ Queue, State string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(run("status", "--json").stdout), &status))
	require.Len(t, status.Replicas, 2)
	assert.Equal(t, "v1.4.0 [{work paused}]", fmt.Sprint(status.Replicas[0].Version, " ", status.Replicas[0].Queues))

	assert.Regexp(t, `^Ended the limit of work on 2 replicas.\nThat ends the limit to 2.5/s by .*\n$`, run("limit", o.work, "off").stdout)
	assert.Contains(t, run("resume", o.work).stdout, "Resumed work on 2 replicas.\n")
	assert.Regexp(t, `(?s) park-probe .* limit .*to 2.5/s\n.* ana +pause +work +2 replicas +for 48h0m0s; upgrade\n.* limit .* off\n.* resume `, o.run("log").stdout)

	for _, command := range []string{"pause", "status"} {
		mistyped := run(command, strings.ToUpper(o.work))
		assert.Equal(t, exitFailed, mistyped.code)
		assert.Contains(t, mistyped.stderr, `did you mean "work"?`)
	}

	fleettest.StartReplica(t, o.Client, "", o.work, fleettest.Succeed)
	partly := run("pause", o.work)
	assert.Equal(t, exitFailed, partly.code)
	assert.Contains(t, partly.stderr, "not all have obeyed: consumers outside the fleet: 1\nThe order is stored")
}

func TestAMistakeInAnOrderIsNamed(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	for line, want := range map[string]string{
		"pause":                          "the name of one queue",
		"pause a b":                      "the name of one queue",
		"pause ":                         "it is empty",
		"pause amqp://ada:s3cret@broker": "not a URL",
		"pause a --for 30":               "such as 90s",
		"limit a":                        "a rate or off",
		"limit a 0":                      "use pause",
		"limit a fast":                   "must be off or a number",
		"limit a off --for 1h":           "--for needs a rate",
		"status --fleet-prefix a/b":      "letters, digits",
	} {
		got := o.run(strings.Split(line, " ")...)
		assert.Equal(t, exitUsage, got.code, line)
		assert.Contains(t, got.stderr, want, line)
	}
}

func TestWhatIsWrongInALargeFleetFitsTheFirstScreen(t *testing.T) {
	t.Parallel()
	var status fleet.Status
	for i := range 100 {
		r := fleet.Replica{Service: "ledger", Instance: fmt.Sprint("web-", i), Healthy: true}
		for q := range 10 {
			r.Queues = append(r.Queues, fleet.Queue{Queue: fmt.Sprint("queue-", q), State: fleet.Running})
		}
		r.Queues[1].State, r.Queues[1].Outage = fleet.InOutage, &fleet.Outage{Since: time.Now(), Probe: "m-1", Error: "refused"}
		status.Replicas = append(status.Replicas, r)
	}
	status.Replicas[70].Queues[9].State, status.Replicas[70].Queues[9].Oldest = fleet.Stuck, &fleet.Call{Message: "m-9", Step: "running", Seconds: 252}
	status.Replicas[80].Silent = true
	a := &app{terminal: &terminal{width: 80}}
	a.config.URL = localBroker

	lines := strings.Split(a.statusText(status, false), "\n")

	assert.LessOrEqual(t, len(lines), 24)
	assert.Equal(t, []string{
		"STUCK queue-9 on web-70", "  message m-9 has been running for 4m12s",
		"SILENT web-80", "  connected to the broker, and gave no answer",
		"OUTAGE queue-1 on web-0 and 99 more",
	}, lines[2:7])
	assert.Equal(t, 100, strings.Count(a.statusText(status, true), ": ledger "))
}
