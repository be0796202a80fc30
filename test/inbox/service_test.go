package inbox_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/test/testdb"
)

// serviceEnv makes the test binary a service. It holds the service as JSON.
const serviceEnv = "SPILLWAY_INBOX_SERVICE"

// service charges the orders in one queue, and publishes receipts to another.
type service struct {
	BrokerURL, Orders, Receipts string
	Topology                    preset.Topology
	Dialect                     inbox.Dialect
	Database                    testdb.Database
	Seed                        uint64
}

func (s service) settings() preset.Settings {
	settings := preset.DefaultSettings()
	settings.Topology = s.Topology
	settings.Concurrency, settings.Prefetch = 16, 16
	settings.Retry.InitialInterval = time.Millisecond
	return settings
}

// newRouter returns a router with the service's one handler, and no middleware yet.
func (s service) newRouter(rabbit *preset.Preset, h message.HandlerFunc) (*message.Router, error) {
	subscriber, subscriberErr := rabbit.NewSubscriber()
	config := amqp.NewDurableQueueConfig(s.BrokerURL)
	config.Publish.ConfirmDelivery = true
	publisher, publisherErr := amqp.NewPublisher(config, watermill.NopLogger{})
	router, routerErr := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err := errors.Join(subscriberErr, publisherErr, routerErr); err != nil {
		return nil, err
	}
	router.AddHandler("charge", s.Orders, subscriber, s.Receipts, publisher, h)
	return router, nil
}

// runService is the main function of a service's process. After each write it prints the order's name, and one time in five it panics.
// It drains and exits when its standard input closes.
func runService(encoded string) {
	var s service
	if err := json.Unmarshal([]byte(encoded), &s); err != nil {
		log.Fatal(err)
	}
	if err := s.run(); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func (s service) run() error {
	db, err := sql.Open(s.Database.Driver, s.Database.DSN)
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxIdleConns(16)
	once, err := inbox.New(context.Background(), db, inbox.Config{Dialect: s.Dialect})
	if err != nil {
		return err
	}
	defer once.Close()

	settings := s.settings()
	settings.Retry.MaxAttempts = 20 // so that no message runs out of them by bad luck
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(s.BrokerURL), settings, nil)
	if err != nil {
		return err
	}
	defer rabbit.Close()

	var mu sync.Mutex
	random := rand.New(rand.NewPCG(s.Seed, 0))
	router, err := s.newRouter(rabbit, chargeThen(func(msg *message.Message) error {
		mu.Lock()
		defer mu.Unlock()
		fmt.Println(msg.UUID)
		if random.IntN(5) == 0 {
			panic("after the write")
		}
		return nil
	}))
	if err != nil {
		return err
	}
	router.AddMiddleware(rabbit.Middleware, once.Middleware)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = router.Close()
	}()
	return router.Run(context.Background())
}

// process is a service that runs.
type process struct {
	*exec.Cmd
	stdin io.Closer
}

func (f *fixture) start(s service, stdout io.Writer) process {
	encoded, err := json.Marshal(s)
	require.NoError(f, err)
	executable, err := os.Executable()
	require.NoError(f, err)
	command := exec.CommandContext(f.Context(), executable)
	command.Env = append(os.Environ(), serviceEnv+"="+string(encoded))
	command.Stdout, command.Stderr = stdout, os.Stderr
	stdin, err := command.StdinPipe()
	require.NoError(f, err)
	require.NoError(f, command.Start())
	return process{command, stdin}
}
