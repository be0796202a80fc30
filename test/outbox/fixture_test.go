package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/outbox"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/test/testdb"
)

func TestMain(m *testing.M) {
	if job := os.Getenv(relayEnv); job != "" {
		runRelay(job)
	}
	// GORM offers no way to stop the goroutine of its statement cache.
	testdb.Main(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

// fixture is a database and a queue of the test's own.
type fixture struct {
	*testing.T
	kind     testdb.Kind
	database testdb.Database
	db       *sql.DB
	box      *outbox.Outbox
	broker   *testbroker.Client
	queue    string
	log      *watermill.CaptureLoggerAdapter
}

// suite lists behaviours by name.
type suite map[string]func(*fixture)

// run runs the behaviours side by side on each kind of database, since most of their time is waiting.
func (s suite) run(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, kind testdb.Kind) {
		var running sync.WaitGroup
		for name, behaviour := range s {
			running.Go(func() { t.Run(name, func(t *testing.T) { behaviour(newFixture(t, kind)) }) })
		}
		running.Wait()
	})
}

func newFixture(t *testing.T, kind testdb.Kind) *fixture {
	f := &fixture{T: t, kind: kind, database: kind.NewDatabase(t), broker: testbroker.Shared(t), log: watermill.NewCaptureLogger()}
	f.db, f.queue = f.database.Open(t), f.broker.Name("orders")
	f.broker.DeclareQueue(f.queue, nil)
	f.box = f.open(f.db)
	return f
}

func (f *fixture) needsServer() {
	if f.kind.Server == nil {
		f.Skip("SQLite has no server, and one writer")
	}
}

func (f *fixture) config() outbox.Config {
	return outbox.Config{Dialect: outbox.Dialect(f.kind.Dialect), OrderBy: "account"}
}

func (f *fixture) open(db *sql.DB) *outbox.Outbox {
	f.Helper()
	box, err := outbox.New(f.Context(), db, f.config())
	require.NoError(f, err)
	return box
}

// connect starts a preset with lazy-connect.
func (f *fixture) connect(url string) (*preset.Preset, *preset.Publisher) {
	f.Helper()
	settings := preset.DefaultSettings()
	settings.LazyConnect = true
	settings.Topology.Error = preset.Destination{Exchange: f.broker.Name("error"), RoutingKey: "error", Queue: f.broker.Name("error")}
	settings.Topology.DeadLetter = preset.Destination{Exchange: f.broker.Name("dead"), RoutingKey: "dead", Queue: f.broker.Name("dead")}
	settings.Topology.DeadLetterArguments = false
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(url), settings, f.log)
	require.NoError(f, err)
	f.Cleanup(func() { _ = rabbit.Close() })
	publisher, err := rabbit.NewPublisher()
	require.NoError(f, err)
	return rabbit, publisher
}

// relay runs the fixture's outbox until the test ends.
func (f *fixture) relay() *preset.Preset {
	rabbit, publisher := f.connect(f.broker.URL)
	f.relayTo(f.box, publisher)
	return rabbit
}

func (f *fixture) relayTo(box *outbox.Outbox, publisher message.Publisher) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(f, box.Relay(ctx, publisher)) })
	stop = func() { cancel(); running.Wait() }
	f.Cleanup(stop)
	return stop
}

func (f *fixture) begin() *sql.Tx {
	f.Helper()
	tx, err := f.db.BeginTx(f.Context(), nil)
	require.NoError(f, err)
	return tx
}

// commit stores messages in one transaction.
func (f *fixture) commit(topic string, messages ...*message.Message) {
	f.Helper()
	tx := f.begin()
	require.NoError(f, f.box.Publisher(tx).Publish(topic, messages...))
	require.NoError(f, tx.Commit())
}

func (f *fixture) cancel(uuid string) bool {
	f.Helper()
	tx := f.begin()
	found, err := f.box.Cancel(f.Context(), tx, uuid)
	require.NoError(f, err)
	require.NoError(f, tx.Commit())
	return found
}

// exec runs statements that end their lines with semicolons.
func (f *fixture) exec(script string) {
	f.Helper()
	for statement := range strings.SplitSeq(strings.TrimSpace(script), ";\n") {
		_, err := f.db.Exec(statement)
		require.NoError(f, err)
	}
}

func (f *fixture) rows() int { return f.rowsWhere("true") }

func (f *fixture) rowsWhere(condition string) (n int) {
	f.Helper()
	require.NoError(f, f.db.QueryRow("SELECT count(*) FROM spillway_outbox WHERE "+condition).Scan(&n))
	return n
}

func (f *fixture) awaitRows(n int) {
	f.Helper()
	testbroker.Eventually(f, fmt.Sprint("the table has ", n, " rows"), func() bool { return f.rows() == n })
}

func (f *fixture) awaitHealth(health func() error, words string) {
	f.Helper()
	testbroker.Eventually(f, "health says "+words, func() bool { return strings.Contains(fmt.Sprint(health()), words) })
}

// healthy is what awaitHealth makes of nil.
const healthy = "<nil>"

// logged counts the errors in the log that have this line.
func (f *fixture) logged(line string) int {
	return len(slices.DeleteFunc(slices.Clone(f.log.Captured()[watermill.ErrorLogLevel]), func(m watermill.CapturedMessage) bool { return m.Msg != line }))
}

// take waits for n messages in a queue, and returns their UUIDs.
func (f *fixture) take(queue string, n int) []string {
	f.Helper()
	return uuidsOf(f.broker.Take(queue, n))
}

func uuidsOf(deliveries []amqp091.Delivery) (uuids []string) {
	for _, delivery := range deliveries {
		uuids = append(uuids, delivery.Headers[amqp.DefaultMessageUUIDHeaderKey].(string))
	}
	return uuids
}

// event returns a message whose account is the part of its UUID before a slash, if it has one.
func event(uuid string) *message.Message {
	msg := message.NewMessage(uuid, []byte("body of "+uuid))
	if account, _, keyed := strings.Cut(uuid, "/"); keyed {
		msg.Metadata.Set("account", account)
	}
	return msg
}

// events returns n messages, spread over some accounts, whose UUIDs sort in their order.
func events(n, accounts int) (all []*message.Message) {
	for i := range n {
		all = append(all, event(fmt.Sprintf("%d/%06d", i%accounts, i)))
	}
	return all
}

// requireAllInOrder requires n different messages, whose first arrivals are in order for each account.
func (f *fixture) requireAllInOrder(n int, uuids []string) {
	f.Helper()
	seen, latest := map[string]bool{}, map[string]string{}
	for _, uuid := range uuids {
		if account, _, _ := strings.Cut(uuid, "/"); !seen[uuid] {
			require.Less(f, latest[account], uuid)
			seen[uuid], latest[account] = true, uuid
		}
	}
	require.Len(f, seen, n)
}

// publisherFunc stands between a relay and the broker.
type publisherFunc func(topic string, messages ...*message.Message) error

func (p publisherFunc) Publish(topic string, messages ...*message.Message) error {
	return p(topic, messages...)
}

func (publisherFunc) Close() error { return nil }
