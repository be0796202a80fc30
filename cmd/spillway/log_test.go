package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/fleet"
)

func TestTheLogRecordsWhatChangedAQueueAndHoldsNoBody(t *testing.T) {
	t.Setenv("VISUAL", "sed -i.bak s/4111/4242/")
	t.Setenv("TMPDIR", t.TempDir())
	o := newOperator(t, nil)
	assert.Contains(t, o.run("log").stdout, "Nothing is recorded")
	o.parkOrders(3)
	o.park(failed(o.work, "declined", amqp.Delivery{MessageId: "card", Body: []byte("card 4111")}))
	file := filepath.Join(t.TempDir(), "parked.jsonl")

	for _, line := range []string{
		"export order-0 --output " + file, "drop --all --dry-run", "drop --match nothing --yes",
		"replay --body 4111 --edit --yes", "replay --match order-1 --by ana --yes --to " + o.work, "drop --all --yes", "import --yes " + file,
	} {
		got := o.run(strings.Fields(line)...)
		require.Equal(t, exitDone, got.code, "%s: %s", line, got.stderr)
	}

	printed := o.run("log", "--json").stdout
	var entries []fleet.Entry
	for line := range strings.Lines(printed) {
		var e fleet.Entry
		require.NoError(t, json.Unmarshal([]byte(line), &e))
		assert.WithinDuration(t, time.Now(), e.At, time.Hour)
		e.At = time.Time{}
		entries = append(entries, e)
	}
	require.Len(t, entries, 4)
	assert.Len(t, entries[0].Selection, 12, "an edit names its message")
	assert.Equal(t, []fleet.Entry{
		{By: loginName(), Action: "edit", Queue: "errors", Selection: entries[0].Selection, Count: 1},
		{By: "ana", Action: "replay", Queue: "errors", Selection: `error has "order-1"`, Detail: "to work", Count: 1},
		{By: loginName(), Action: "drop", Queue: "errors", Selection: "all", Count: 2},
		{By: loginName(), Action: "import", Queue: "errors", Selection: "file " + file, Count: 1},
	}, entries)

	newest := o.run("log", "--limit", "2")
	assert.Regexp(t, `^WHEN.*\n.* drop +errors +2 messages +all\n.* import +errors +1 message +file .*\n$`, newest.stdout)
	assert.Contains(t, newest.stderr, "There are older entries")
}

func TestAnActionGoesOnAndSaysSoIfTheLogRefusesIt(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.parkOrders(2)
	log := o.FleetPrefix() + ".log"
	o.DeclareQueue(log, amqp.Table{"x-max-length": int64(0), "x-overflow": "reject-publish"})
	o.Bind(o.FleetPrefix(), amqp.ExchangeDirect, "log", log)

	got := o.run("drop", "--all", "--yes")

	assert.Equal(t, exitDone, got.code)
	assert.Equal(t, "Dropped 2 messages for good.\n", got.stdout)
	assert.Contains(t, got.stderr, "Warning: this action is not in the fleet's log")
	assert.Zero(t, o.Depth(o.errors))
}
