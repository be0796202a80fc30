package outbox_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/outbox"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/test/testdb"
)

// relayEnv makes the test binary a relay that kills itself after its first confirm. It holds a relayJob as JSON.
const relayEnv = "SPILLWAY_OUTBOX_RELAY"

type relayJob struct {
	BrokerURL string
	Database  testdb.Database
	Config    outbox.Config
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func runRelay(encoded string) {
	var job relayJob
	must(0, json.Unmarshal([]byte(encoded), &job))
	box := must(outbox.New(context.Background(), must(sql.Open(job.Database.Driver, job.Database.DSN)), job.Config))
	publisher := must(must(preset.New(amqp.NewDurableQueueConfig(job.BrokerURL), preset.DefaultSettings(), nil)).NewPublisher())
	log.Fatal(box.Relay(context.Background(), publisherFunc(func(topic string, messages ...*message.Message) error {
		must(0, publisher.Publish(topic, messages...))
		must(0, must(os.FindProcess(os.Getpid())).Kill())
		select {}
	})))
}

// faultAfterFirstConfirm returns a publisher that causes a fault before the relay can record what it has sent.
func faultAfterFirstConfirm(publisher message.Publisher, fault func()) (_ message.Publisher, caused <-chan struct{}) {
	done := make(chan struct{})
	once := sync.OnceFunc(func() { fault(); close(done) })
	return publisherFunc(func(topic string, messages ...*message.Message) error {
		defer once()
		return publisher.Publish(topic, messages...)
	}), done
}

// faultMessages is how many messages each fault finds in the outbox.
const faultMessages = 60

func (f *fixture) requireAllArrive() {
	f.Helper()
	f.awaitRows(0)
	f.requireAllInOrder(faultMessages, f.take(f.queue, f.broker.Depth(f.queue)))
}

func TestNothingIsLost(t *testing.T) {
	const n = faultMessages
	suite{
		"when the relay's process is killed": func(f *fixture) {
			testbroker.Slow(f)
			f.commit(f.queue, events(n, 5)...)
			command := exec.CommandContext(f.Context(), must(os.Executable()))
			command.Env = append(os.Environ(), relayEnv+"="+string(must(json.Marshal(relayJob{f.broker.URL, f.database, f.config()}))))
			output, err := command.CombinedOutput()
			require.ErrorContains(f, err, "killed", "%s", output)
			require.False(f, f.cancel("0/000000"), "it has arrived")
			f.relay()
			f.requireAllArrive()
		},

		"when the relay's host goes silent, and another takes over in time": func(f *fixture) {
			f.needsServer()
			f.commit(f.queue, events(n, 5)...)
			database, network := f.database.Through(f, f.kind.Server)
			_, publisher := f.connect(f.broker.URL)
			dying, died := faultAfterFirstConfirm(publisher, network.Silence)
			dead := f.open(database.Open(f))
			f.relayTo(dead, dying)
			defer network.Down()
			testbroker.Receive(f, died)
			diedAt := time.Now()
			f.relay()
			f.requireAllArrive()
			require.Less(f, time.Since(diedAt), 30*time.Second)
			f.awaitHealth(dead.Health, "lease")
		},

		"when the broker goes away, and no message is blamed": func(f *fixture) {
			f.commit(f.queue, events(n, 5)...)
			network := testbroker.NewProxy(f, f.broker.URL)
			_, publisher := f.connect(network.URL)
			cut, _ := faultAfterFirstConfirm(publisher, network.Down)
			f.relayTo(f.box, cut)
			f.awaitHealth(f.box.Health, "cannot publish")
			stuck, err := f.box.Stuck(f.Context(), n)
			require.NoError(f, err)
			require.Empty(f, stuck)
			network.Up()
			f.requireAllArrive()
			f.awaitHealth(f.box.Health, healthy)
		},
	}.run(t)
}

func TestNothingIsLostWhenTheDatabaseIsKilled(t *testing.T) {
	const n = faultMessages
	suite{"after a confirm": func(f *fixture) {
		f.needsServer()
		f.commit(f.queue, events(n, 5)...)
		_, publisher := f.connect(f.broker.URL)
		killing, killed := faultAfterFirstConfirm(publisher, f.kind.Server.Kill)
		f.relayTo(f.box, killing)
		testbroker.Receive(f, killed)
		f.awaitHealth(f.box.Health, "cannot")
		require.NoError(f, f.kind.Server.Start())
		f.db = f.database.Open(f)
		f.requireAllArrive()
		f.awaitHealth(f.box.Health, healthy)
	}}.run(t)
}
