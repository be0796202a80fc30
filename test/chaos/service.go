package main

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
	"github.com/spillway/spillway/test/testdb"
)

// serviceConfig describes the program under test, which uses Spillway as any user does.
type serviceConfig struct {
	Settings             preset.Settings
	OwnSubscriber, Inbox bool
	SingleActiveConsumer bool
	AckBeforeConfirm     bool
	// Bank makes it the service of bank.go, and Careless one with the mistakes that a campaign has to find.
	Bank, Careless bool

	// The harness sets the rest.
	URL      string
	Database testdb.Database
	// Work is how long a successful call takes.
	Work           time.Duration
	DependencyDown bool
}

// attempts returns how many calls a message gets before it is parked.
func (c serviceConfig) attempts() int {
	return c.Settings.Retry.MaxAttempts * (1 + len(c.Settings.DelayedRetry))
}

func (c serviceConfig) amqpConfig() amqp.Config {
	config := amqp.NewDurableQueueConfig(c.URL)
	config.Connection.Reconnect = amqp.DefaultReconnectConfig()
	config.Connection.Reconnect.BackoffInitialInterval = 100 * time.Millisecond
	config.Connection.Reconnect.BackoffMaxInterval = time.Second
	// The outputs have an exchange, so that there is a binding to take away.
	config.Exchange = amqp.ExchangeConfig{Type: "fanout", Durable: true, GenerateName: func(topic string) string {
		if topic == outputs {
			return outputs
		}
		return ""
	}}
	if c.SingleActiveConsumer {
		config.Queue.Arguments = map[string]any{"x-single-active-consumer": true}
	}
	return config
}

// serve consumes until SIGTERM.
func serve(encodedConfig string) error {
	var config serviceConfig
	if err := json.Unmarshal([]byte(encodedConfig), &config); err != nil {
		return fmt.Errorf("-service: %w", err)
	}
	h := newHandler(config)
	go answerHarness(h)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	logger := watermill.NewStdLogger(false, false).With(watermill.LogFields{"process": os.Getpid()})
	if config.Bank {
		return serveBank(ctx, config, alarmingLogger{logger})
	}
	var options []preset.Option
	if config.AckBeforeConfirm {
		options = append(options,
			preset.WithRecoverer(inBackground(preset.Republish)), preset.WithPoisonRecoverer(inBackground(preset.Reject)))
	}
	rabbit, err := preset.New(config.amqpConfig(), config.Settings, logger, options...)
	if err != nil {
		return err
	}
	defer rabbit.Close()
	publisher, err := rabbit.NewPublisher()
	if err != nil {
		return err
	}

	var subscriber message.Subscriber
	if config.OwnSubscriber {
		subscriber, err = rabbit.NewSubscriber()
	} else {
		subscriber, err = amqp.NewSubscriber(rabbit.Config(), logger)
	}
	if err != nil {
		return err
	}
	defer subscriber.Close()

	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return err
	}
	router.AddMiddleware(rabbit.Middleware, h.report)
	if config.Inbox {
		db, err := sql.Open(config.Database.Driver, config.Database.DSN)
		if err != nil {
			return err
		}
		defer db.Close()
		once, err := inbox.New(ctx, db, inbox.Config{Dialect: inbox.SQLite, Logger: logger})
		if err != nil {
			return err
		}
		defer once.Close()
		router.AddMiddleware(once.Middleware)
	}
	router.AddHandler("orders", workQueue, subscriber, outputs, publisher, h.handle)
	go func() {
		<-router.Running()
		report{Ready: true}.send()
	}()
	return router.Run(ctx)
}

// answerHarness serves requests, and ends the process if the harness has gone.
func answerHarness(h *handler) {
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); {
		switch asked := request(requests.Text()); asked {
		case reportVitals:
			now := ownVitals()
			report{Vitals: &now}.send()
		case hangOne, release:
			h.setHang(asked == hangOne)
		case dependencyDown, dependencyUp:
			h.down.Store(asked == dependencyDown)
		}
	}
	log.Fatal("the harness has gone")
}

// inBackground makes the mistake that the ledger has to catch: r does its work, but the ack does not wait for the confirm.
// It lags by a second, so that a kill at any moment of a burst finds copies that have not been made.
func inBackground(r recoverer.Recoverer) recoverer.Func {
	return func(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
		time.AfterFunc(time.Second, func() {
			if _, err := r.Recover(context.WithoutCancel(ctx), failure); err != nil {
				log.Printf("message %s is acked already: %v", failure.Message.UUID, err)
			}
		})
		return recoverer.Verdict{Outcome: recoverer.Republished, Destination: "a parking queue, with luck"}, nil
	}
}
