package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/internal/attempt"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/test/testdb"
)

func TestMain(m *testing.M) {
	if job := os.Getenv(serviceEnv); job != "" {
		runService(job)
	}
	testdb.Main(m)
}

var errDeclined = errors.New("declined")

// fixture is a database of the test's own, with a table of charges that has no key and so would take one twice.
type fixture struct {
	*testing.T
	dialect  inbox.Dialect
	database testdb.Database
	db       *sql.DB
	// server is nil for SQLite.
	server *testdb.Server
}

// suite lists behaviours by name.
type suite map[string]func(*fixture)

// run runs each behaviour on each kind of database. They take turns, so one may kill its server if it starts it again.
func (s suite) run(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, kind testdb.Kind) {
		for name, behaviour := range s {
			t.Run(name, func(t *testing.T) { behaviour(newFixture(t, kind)) })
		}
	})
}

// runTogether is run for behaviours that spend their time waiting, and leave the server as it is.
func (s suite) runTogether(t *testing.T) {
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
	f := &fixture{T: t, dialect: inbox.Dialect(kind.Dialect), server: kind.Server, database: kind.NewDatabase(t)}
	f.db = f.database.Open(t)
	f.exec("CREATE TABLE charges (name varchar(100), receipt varchar(100))")
	return f
}

func (f *fixture) needsServer() {
	if f.server == nil {
		f.Skip("SQLite has no server")
	}
}

func (f *fixture) open(config inbox.Config) *inbox.Inbox {
	f.Helper()
	config.Dialect = f.dialect
	once, err := inbox.New(f.Context(), f.db, config)
	require.NoError(f, err)
	f.Cleanup(func() { _ = once.Close() })
	return once
}

// wrap puts h under an inbox with the default config.
func (f *fixture) wrap(h message.HandlerFunc) message.HandlerFunc {
	return f.open(inbox.Config{}).Middleware(h)
}

// exec runs statements that end their lines with semicolons.
func (f *fixture) exec(script string) {
	f.Helper()
	for statement := range strings.SplitSeq(strings.TrimSpace(script), ";\n") {
		_, err := f.db.Exec(statement)
		require.NoError(f, err)
	}
}

func (f *fixture) count(from string) (n int) {
	f.Helper()
	require.NoError(f, f.db.QueryRow("SELECT count(*) FROM "+from).Scan(&n))
	return n
}

func (f *fixture) requireCharges(n int) {
	f.Helper()
	require.Equal(f, n, f.count("charges"), "charges")
}

func (f *fixture) newMessage(id string) *message.Message {
	return message.NewMessageWithContext(f.Context(), id, []byte("order"))
}

// deliver requires h to succeed on a message with this ID.
func (f *fixture) deliver(h message.HandlerFunc, id string) []*message.Message {
	f.Helper()
	outputs, err := h(f.newMessage(id))
	require.NoError(f, err)
	return outputs
}

// charge inserts a charge named by the payload, and returns a receipt with a new UUID.
func charge(msg *message.Message) ([]*message.Message, error) {
	receipt := message.NewMessage(watermill.NewUUID(), msg.Payload)
	// Without placeholders, which differ between the databases.
	insert := fmt.Sprintf("INSERT INTO charges VALUES ('%s', '%s')", msg.Payload, receipt.UUID)
	if _, err := inbox.Tx(msg.Context()).ExecContext(msg.Context(), insert); err != nil {
		return nil, err
	}
	return []*message.Message{receipt}, nil
}

// chargeThen is charge, with a last step whose error is the handler's.
func chargeThen(last func(*message.Message) error) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		outputs, err := charge(msg)
		if err != nil {
			return nil, err
		}
		return outputs, last(msg)
	}
}

// handlerContext returns a context as a router gives it to the handler of this name.
func (f *fixture) handlerContext(name string) context.Context {
	pubSub := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)
	require.NoError(f, pubSub.Publish("topic", message.NewMessage("id", nil)))
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(f, err)
	contexts := make(chan context.Context, 1)
	router.AddConsumerHandler(name, "topic", pubSub, func(msg *message.Message) error {
		contexts <- context.WithoutCancel(msg.Context())
		return nil
	})
	f.runRouter(router)
	return testbroker.Receive(f, contexts)
}

func (f *fixture) runRouter(router *message.Router) {
	ended := make(chan error, 1)
	go func() { ended <- router.Run(context.Background()) }()
	testbroker.Receive(f, router.Running())
	f.Cleanup(func() {
		require.NoError(f, router.Close())
		require.NoError(f, <-ended)
	})
}

const (
	unmarked    = attempt.Unmarked
	permanent   = attempt.NoRetry
	requeue     = attempt.Requeue
	unavailable = attempt.Unavailable
)

type mark = attempt.Directive

func markOf(err error) mark { return attempt.MarkOf(err).Directive }

// fail requires h to fail on msg with an error so marked.
func (f *fixture) fail(h message.HandlerFunc, msg *message.Message, want mark) error {
	f.Helper()
	outputs, err := h(msg)
	require.Error(f, err)
	require.Equal(f, want, markOf(err), "the mark of %q", err)
	require.Empty(f, outputs)
	return err
}

// withTimeout gives msg a deadline that is long enough for a healthy database to record it.
func (f *fixture) withTimeout(msg *message.Message) *message.Message {
	ctx, cancel := context.WithTimeout(msg.Context(), 3*time.Second)
	f.Cleanup(cancel)
	msg.SetContext(ctx)
	return msg
}
