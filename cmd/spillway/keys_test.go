package main

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/topology"
	"github.com/spillway/spillway/internal/wire"
)

func (o *operator) hold(key string) (followers string) {
	headers, followers := o.HoldKey(key, o.errors)
	o.park(failed(o.work, "overdrawn", amqp.Delivery{MessageId: key + "/3", Headers: headers}))
	return followers
}

func TestKeysListsWhatIsHeldAndReleaseLetsItGo(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	none := o.run("keys", o.work)
	assert.Equal(t, exitFailed, none.code)
	assert.Contains(t, none.stderr, "hold-keys")

	o.hold("ann")
	o.hold("bob\n")
	assert.Regexp(t, `(?m)^ann +\d+d +2 +ann/3 +parked in errors$`, o.run("keys", o.work).stdout)
	assert.Contains(t, o.run("keys", o.work).stdout, `bob\n `)
	assert.Equal(t, exitNotFound, o.run("release", o.work, "cy").code)

	assert.Equal(t, "Released key ann of work, with 2 messages behind it.\n", o.run("release", o.work, "ann").stdout)
	assert.Contains(t, o.run("release", o.work, "ann").stdout, "released already")
	assert.Equal(t, exitDone, o.run("release", o.work, keyhash.Digest("bob\n")).code)
	assert.Contains(t, o.run("keys", o.work, "--json").stdout,
		`{"key":"ann","digest":"`+keyhash.Digest("ann")+`","since":"2026-03-01T12:00:00Z","state":"releasing","message_id":"ann/3","behind":2}`)
	assert.Regexp(t, "release.*key ann", o.run("log").stdout)
	assert.Equal(t, 2, o.Depth(o.errors))
}

func TestADropReleasesTheKeyAndItsQuestionSaysSo(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	o.hold("ann")
	// This one held the key once.
	o.park(failed(o.work, "overdrawn", amqp.Delivery{MessageId: "ann/1", Headers: amqp.Table{header.HeldKey: keyhash.Digest("ann"), header.Hold: "earlier"}}))
	assert.Equal(t, "Dropped 1 message for good.\n", o.run("drop", "ann/1", "--yes").stdout)
	assert.Contains(t, o.run("drop", "ann/3", "--dry-run").stdout, "Would release key ann of work, with 2 messages behind it.")

	refused := o.run("drop", "ann/3", "--yes", "--exchange", o.Name("missing"))
	assert.Equal(t, exitKept, refused.code)
	require.Contains(t, o.run("keys", o.work).stdout, "parked")

	o.keyboard = strings.NewReader("y\n")
	dropped := o.run("drop", "ann/3")
	assert.Contains(t, dropped.stderr, "Drop 1 message for good, and release 1 held key?")
	assert.Contains(t, dropped.stdout, "Released key ann")
	assert.Contains(t, o.run("keys", o.work).stdout, "releasing")
}

func TestWhatWaitsBehindAKeyCanBeMovedByHandOnlyIfItsHoldIsGone(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	followers := o.hold("ann")
	refused := o.run("list", "--queue", followers)
	assert.Equal(t, exitFailed, refused.code)
	assert.Contains(t, refused.stderr, "release the key")

	o.DeleteQueue(o.work + topology.KeyLogSuffix)
	require.Equal(t, exitDone, o.run("replay", "--queue", followers, "--all", "--to", o.work, "--yes").code)
	moved := o.Take(o.work, 2)[0]
	assert.NotContains(t, moved.Headers, header.Forwarded)
	assert.Equal(t, "paid", wire.Restore(moved).RoutingKey)
}
