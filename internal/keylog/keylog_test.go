package keylog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/backoff"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/keyhash"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/topology"
)

func TestMain(m *testing.M) { testbroker.Main(m) }

type fixture struct {
	*testbroker.Client
	t        *testing.T
	stream   topology.Endpoint
	logger   *watermill.CaptureLoggerAdapter
	released chan Hold
	// timeout is that of the reading connections, if it is set.
	timeout time.Duration
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{Client: testbroker.Shared(t), t: t, logger: watermill.NewCaptureLogger(), released: make(chan Hold, 10)}
	f.stream = topology.NewPlan(topology.Config{}, topology.Work{Queue: f.Name("orders")}).KeyLog()
	f.DeclareQueue(f.Name("orders.keys"), f.stream.Arguments)
	return f
}

// open returns a Log that reads from url, and writes straight to the broker.
func (f *fixture) open(url string) *Log {
	reading := broker.NewConnection(broker.Config{URI: url, Timeout: cmp.Or(f.timeout, testbroker.Patience)}, "reading")
	writing := broker.NewConnection(broker.Config{URI: f.URL, Timeout: testbroker.Patience}, "writing")
	f.t.Cleanup(reading.Close)
	f.t.Cleanup(writing.Close)
	publisher := broker.NewPublisher(writing)
	log, err := Open(f.t.Context(), Config{
		Stream: f.stream.Queue, Connection: reading, Logger: f.logger,
		Reconnect: backoff.Exponential{Initial: 20 * time.Millisecond, Multiplier: 1, Max: time.Second},
		Publish: func(ctx context.Context, msg amqp.Publishing) error {
			return publisher.Publish(ctx, f.stream.Target, msg)
		},
		OnRelease: func(hold Hold) { f.released <- hold },
	})
	require.NoError(f.t, err)
	f.t.Cleanup(log.Close)
	return log
}

func parked(key string) Hold {
	return Hold{Digest: keyhash.Digest(key), Key: key, Message: "culprit", State: Parked, Since: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)}
}

func TestOpenHasEveryHoldThatWasPutAndNotEnded(t *testing.T) {
	f := newFixture(t)
	writer := f.open(f.URL)
	assert.Empty(t, writer.Holds())
	for i := range 10 {
		require.NoError(t, writer.Put(t.Context(), parked(fmt.Sprint(i))))
		require.Equal(t, writer.Holds(), f.open(f.URL).Holds())
	}
	require.NoError(t, writer.End(t.Context(), keyhash.Digest("3")))
	reader := f.open(f.URL)
	_, held := reader.Hold(keyhash.Digest("3"))
	assert.False(t, held)
	assert.Equal(t, 9, reader.Len())
}

func TestAReleaseReachesAReplicaThatWasCutOff(t *testing.T) {
	f := newFixture(t)
	proxy := testbroker.NewProxy(t, f.URL)
	replica, operator := f.open(proxy.URL), f.open(f.URL)
	a, b := parked("A"), parked("B")
	require.NoError(t, replica.Put(t.Context(), a))
	require.NoError(t, replica.Put(t.Context(), b))

	proxy.Down()
	testbroker.Eventually(t, "health tells", func() bool { return replica.Health() != nil })
	require.NoError(t, operator.Release(t.Context(), b.Digest, "an earlier culprit", "ann"))
	require.NoError(t, operator.Release(t.Context(), a.Digest, a.Message, "ann"))
	a.State, a.ReleasedBy = Releasing, "ann"
	assert.Equal(t, a, testbroker.Receive(t, f.released))
	proxy.Up()
	assert.Equal(t, a, testbroker.Receive(t, f.released))
	require.NoError(t, replica.Sync(t.Context()))
	assert.ElementsMatch(t, []Hold{a, b}, replica.Holds())
	assert.NoError(t, replica.Health())
}

func TestTrimmingTheStreamDropsNoHold(t *testing.T) {
	f := newFixture(t)
	writer := f.open(f.URL)
	require.NoError(t, writer.Put(t.Context(), parked("A")))
	layout, err := writer.ReplaceLayout(t.Context(), Layout{}, 12)
	require.NoError(t, err)

	filler := amqp.Publishing{Body: []byte("{}" + strings.Repeat(" ", 256<<10))}
	for range 2 * topology.KeyLogBytes / len(filler.Body) {
		f.Publish("", f.stream.Queue, filler)
		require.NoError(t, writer.Sync(t.Context()))
	}
	var reader *Log
	testbroker.Eventually(t, "the stream is trimmed", func() bool {
		reader = f.open(f.URL)
		return reader.table.size < topology.KeyLogBytes*5/4
	})
	assert.Equal(t, []Hold{parked("A")}, reader.Holds())
	assert.Equal(t, layout, reader.Layout())
}

func readFrom(entries []entry, first int) *table {
	read := newTable()
	for offset := first; offset < len(entries); offset++ {
		read.offset = int64(offset)
		read.apply(entries[offset])
	}
	return read
}

func TestALateRestatementBringsNoHoldBack(t *testing.T) {
	hold, asOf := parked("A"), int64(0)
	entries := []entry{{Hold: &hold}, {End: hold.Digest}, {Hold: &hold, AsOf: &asOf}}
	entries = append(entries, readFrom(entries, 0).review()...)
	for first := range entries {
		assert.Empty(t, readFrom(entries, first).holds(), "trimmed up to offset %d", first)
	}
}

func TestAFormerConsumerChangesNoHoldOfItsSuccessor(t *testing.T) {
	f := newFixture(t)
	begin := func(partition Partition) *Tenure {
		tenure, err := f.open(f.URL).Begin(t.Context(), partition)
		require.NoError(t, err)
		return tenure
	}
	former, beside, successor := begin(Partition{0, 2}), begin(Partition{1, 2}), begin(Partition{0, 2})
	a, b := parked("A"), parked("B")
	require.NoError(t, successor.Put(t.Context(), a))
	require.ErrorIs(t, former.End(t.Context(), a.Digest), ErrTenureOver)
	require.ErrorIs(t, former.Put(t.Context(), parked("C")), ErrTenureOver)
	require.NoError(t, beside.Put(t.Context(), b))

	begin(Partition{0, 3})
	require.ErrorIs(t, beside.End(t.Context(), b.Digest), ErrTenureOver)
	assert.ElementsMatch(t, []Hold{a, b}, f.open(f.URL).Holds())
}

func TestALateEntryGivesWayToLaterOnesOfItsOwnTenure(t *testing.T) {
	f := newFixture(t)
	log, a := f.open(f.URL), parked("A")
	tenure, err := log.Begin(t.Context(), Partition{})
	require.NoError(t, err)
	require.NoError(t, tenure.Put(t.Context(), a))

	publish := log.config.Publish
	var late amqp.Publishing
	log.config.Publish = func(_ context.Context, msg amqp.Publishing) error { late = msg; return broker.ErrTimeout }
	require.ErrorIs(t, tenure.End(t.Context(), a.Digest), broker.ErrTimeout)
	log.config.Publish = publish
	require.NoError(t, tenure.End(t.Context(), a.Digest))
	require.NoError(t, tenure.Put(t.Context(), a))
	require.NoError(t, publish(t.Context(), late))

	require.NoError(t, log.Sync(t.Context()))
	assert.Equal(t, []Hold{a}, log.Holds())
	assert.Equal(t, []Hold{a}, f.open(f.URL).Holds())
}

func TestAnEntryThatWasShutOutStaysSoWhenTheStreamIsTrimmed(t *testing.T) {
	a, b, former, successor := parked("A"), parked("B"), tenureName{ID: "former"}, tenureName{ID: "successor"}
	entries := []entry{
		{Begin: &former}, {Begin: &successor}, {Hold: &a, Tenure: &successor}, {End: a.Digest, Tenure: &former}, {Hold: &b, Tenure: &former},
	}
	trimmable := len(entries)
	entries = append(entries, readFrom(entries, 0).review()...)
	for first := range trimmable + 1 {
		assert.Equal(t, []Hold{a}, readFrom(entries, first).holds(), "trimmed up to offset %d", first)
	}
}

func TestANoteOfAReplayGivesWayToItsOutcome(t *testing.T) {
	f := newFixture(t)
	log, a := f.open(f.URL), parked("A")
	require.NoError(t, log.Put(t.Context(), a))
	replayed := log.BeforeReplay(a.Digest, a.Message)
	require.NoError(t, log.Put(t.Context(), a))
	require.NoError(t, replayed(t.Context()))
	assert.Equal(t, []Hold{a}, log.Holds())

	require.NoError(t, log.BeforeReplay(a.Digest, a.Message)(t.Context()))
	assert.Equal(t, Replayed, log.Holds()[0].State)
}

func TestADeletedStreamGetsItsHoldsBack(t *testing.T) {
	for name, entries := range map[string]int{"while it is shorter than before": 0, "when it has grown longer": 10} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			proxy := testbroker.NewProxy(t, f.URL)
			replica := f.open(proxy.URL)
			require.NoError(t, replica.Put(t.Context(), parked("A")))
			proxy.Down()
			f.DeleteQueue(f.stream.Queue)
			f.DeclareQueue(f.stream.Queue, f.stream.Arguments)
			reader := f.open(f.URL)
			for range entries {
				require.NoError(t, reader.Sync(t.Context()))
			}
			proxy.Up()
			testbroker.Eventually(t, "the hold is back", func() bool { return reader.Len() == 1 })
		})
	}
}

func TestOnlyOneLayoutReplacesAnother(t *testing.T) {
	f := newFixture(t)
	first, second := f.open(f.URL), f.open(f.URL)
	layout, err := first.ReplaceLayout(t.Context(), Layout{}, 4)
	require.NoError(t, err)
	_, err = second.ReplaceLayout(t.Context(), Layout{}, 6)
	require.ErrorIs(t, err, ErrSuperseded)
	assert.Equal(t, layout, second.Layout())
}

func TestStoredEntriesAreReadAndMalformedOnesLogged(t *testing.T) {
	f := newFixture(t)
	const digest = "559aead08264d5795d3909718cdd05ab"
	const stored = `{"hold":{"digest":"` + digest + `","key":"A","message":"m","uuid":"u","state":"parked","since":"2026-01-02T03:04:05Z","crashes":2,"destination":"error.queue"}}`
	for _, body := range []string{
		stored, "\xff", `{"hold":{"digest":"../x","state":"parked"}}`, `{"layout":{"partitions":-1,"term":9}}`,
		`{"layout":{"partitions":4,"term":1,"claim":"c"}}`, `{"release":{"digest":"` + digest + `","message":"m","by":"ann"}}`,
	} {
		f.Publish("", f.stream.Queue, amqp.Publishing{Body: []byte(body)})
	}
	log := f.open(f.URL)
	want := Hold{Digest: digest, Key: "A", Message: "m", UUID: "u", State: Parked, Since: parked("A").Since, Crashes: 2, Destination: "error.queue"}
	written, err := json.Marshal(entry{Hold: &want})
	require.NoError(t, err)
	assert.JSONEq(t, stored, string(written))
	want.State, want.ReleasedBy = Releasing, "ann"
	assert.Equal(t, []Hold{want}, log.Holds())
	assert.Equal(t, Layout{4, 1, "c"}, log.Layout())
	assert.Len(t, f.logger.Captured()[watermill.ErrorLogLevel], 1)
}

//ci:every-broker
func TestABusyStreamIsNeverReadAsEmpty(t *testing.T) {
	f := newFixture(t)
	writer := f.open(f.URL)
	require.NoError(t, writer.Put(t.Context(), Hold{Digest: keyhash.Digest("ann"), State: Parked}))
	var readers sync.WaitGroup
	for range 16 {
		readers.Go(func() {
			for range 10 {
				last, err := writer.lastOffset(t.Context())
				assert.NoError(t, errors.Join(err, writer.Sync(t.Context())))
				assert.GreaterOrEqual(t, last, int64(0))
			}
		})
	}
	readers.Wait()
}

func TestAReadingThatStopsWithoutAWordBeginsAgain(t *testing.T) {
	testbroker.Slow(t)
	t.Parallel()
	node := testbroker.Private(t)
	f := &fixture{Client: testbroker.Connect(t, node.URL()), t: t, logger: watermill.NewCaptureLogger(), timeout: 8 * time.Second}
	f.stream = topology.NewPlan(topology.Config{}, topology.Work{Queue: "orders"}).KeyLog()
	f.DeclareQueue(f.stream.Queue, f.stream.Arguments)
	stalled := f.open(f.URL)
	_, err := node.Eval("[_] = [sys:suspend(element(2, element(1, Consumer))) || Consumer <- ets:tab2list(consumer_created), is_process_alive(element(2, element(1, Consumer)))].")
	require.NoError(t, err)

	f.timeout = 0
	require.NoError(t, f.open(f.URL).Put(t.Context(), Hold{Digest: keyhash.Digest("ann"), State: Parked}))
	testbroker.Eventually(t, "the stalled Log has the hold", func() bool { return stalled.Len() == 1 })
}
