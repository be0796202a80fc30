package main

import (
	"context"
	"database/sql"
	"errors"
	"log"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/outbox"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

const (
	// Nothing but the inbox keeps a message from a second posting, and nothing but the order of calls decides the positions.
	createPostings = "CREATE TABLE postings (position BIGSERIAL PRIMARY KEY, number INTEGER NOT NULL)"
	insertPostings = "INSERT INTO postings (number) SELECT unnest($1::integer[])"

	// lateRelay is how long the careless bank goes without a relay.
	lateRelay = 5 * time.Second
)

var outboxConfig = outbox.Config{Dialect: outbox.Postgres, OrderBy: keyHeader}

// bank is the service of a campaign. Each replica relays the outbox, and posts the messages of its partitions to the database.
type bank struct {
	serviceConfig
	db   *sql.DB
	box  *outbox.Outbox
	once *inbox.Inbox
}

func serveBank(ctx context.Context, config serviceConfig, logger watermill.LoggerAdapter) error {
	db, err := sql.Open(config.Database.Driver, config.Database.DSN)
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxIdleConns(16)
	b := &bank{serviceConfig: config, db: db}
	// An orchestrator would start the process again instead.
	if err := retry(ctx, "the database", func() error { return b.open(ctx, logger) }); err != nil {
		return err
	}
	defer b.once.Close()

	var options []preset.Option
	if b.Careless {
		options = append(options, preset.WithPoisonRecoverer(recoverer.Func(discard)))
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
	defer publisher.Close()
	router, err := b.newRouter(rabbit, logger)
	if err != nil {
		return err
	}

	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	background.Go(func() { b.relay(ctx, publisher, router.Running()) })
	go func() {
		<-router.Running()
		report{Ready: true}.send()
		probeHealth(ctx, rabbit)
	}()
	return router.Run(ctx)
}

func (b *bank) open(ctx context.Context, logger watermill.LoggerAdapter) (err error) {
	ctx, cancel := context.WithTimeout(ctx, b.Settings.Retry.AttemptTimeout)
	defer cancel()
	if b.box, err = outbox.New(ctx, b.db, outboxConfig); err == nil {
		b.once, err = inbox.New(ctx, b.db, inbox.Config{Dialect: inbox.Postgres, Logger: logger})
	}
	return err
}

func (b *bank) newRouter(rabbit *preset.Preset, logger watermill.LoggerAdapter) (*message.Router, error) {
	subscriber, err := rabbit.NewSubscriber()
	if err != nil {
		return nil, err
	}
	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return nil, err
	}
	router.AddMiddleware(rabbit.Middleware)
	if b.Inbox {
		router.AddMiddleware(b.once.Middleware)
	}
	router.AddConsumerHandler("post", workQueue, subscriber, middleware.Batch{Size: 100, Wait: 50 * time.Millisecond}.Handler(b.post))
	return router, nil
}

func (b *bank) relay(ctx context.Context, publisher message.Publisher, running <-chan struct{}) {
	if b.Careless {
		select {
		case <-running: // Messages are committed only from then on.
		case <-ctx.Done():
		}
		if pause(ctx, lateRelay) != nil {
			return
		}
	}
	if err := b.box.Relay(ctx, publisher); err != nil {
		log.Fatal(err)
	}
}

// post is the handler. A flaky message fails after its posting, so that there is something to roll back.
func (b *bank) post(ctx context.Context, msgs []*message.Message) error {
	var numbers []int
	failures := middleware.BatchErrors{}
	for _, msg := range msgs {
		var o order
		err := middleware.DecodeJSON(msg, &o)
		delivery, _ := preset.DeliveryFromCtx(msg.Context())
		switch replayed := delivery.Headers[header.HistoryName] != nil; {
		case err != nil:
			failures[msg] = err
			continue
		case replayed:
		case o.Kind == crashing:
			log.Printf("message %s ends process %d", msg.UUID, os.Getpid())
			os.Exit(crashStatus)
		case o.Kind == replayable:
			failures[msg] = errNeedsReplay
			continue
		case o.Kind == flaky && middleware.AttemptFromCtx(msg.Context()) <= b.Settings.Retry.MaxAttempts:
			failures[msg] = errors.New("this order needs a delayed retry")
		}
		number, err := strconv.Atoi(msg.UUID)
		if err != nil {
			log.Fatalf("the handler got a message that the harness did not send: %q", msg.UUID)
		}
		numbers = append(numbers, number)
	}

	exec := b.db.ExecContext
	if b.Inbox {
		exec = inbox.Tx(ctx).ExecContext
	}
	if _, err := exec(ctx, insertPostings, numbers); err != nil || len(failures) == 0 {
		return err
	}
	return failures
}

// discard claims to have parked a message.
func discard(context.Context, recoverer.Failure) (recoverer.Verdict, error) {
	return recoverer.Verdict{Outcome: recoverer.Republished, Destination: "nowhere"}, nil
}

// probeHealth does what a readiness probe does.
func probeHealth(ctx context.Context, rabbit *preset.Preset) {
	for failures := 0; pause(ctx, time.Second) == nil; {
		err := rabbit.Health()
		if err == nil {
			failures = 0
			continue
		}
		report{Alarm: true}.send()
		if failures++; failures%10 == 0 {
			log.Printf("process %d has been unhealthy for %d s: %v", os.Getpid(), failures, err)
		}
	}
}

// alarmingLogger tells the harness of each error in the log.
type alarmingLogger struct{ watermill.LoggerAdapter }

func (l alarmingLogger) Error(text string, err error, fields watermill.LogFields) {
	l.LoggerAdapter.Error(text, err, fields)
	report{Alarm: true}.send()
}

func (l alarmingLogger) With(fields watermill.LogFields) watermill.LoggerAdapter {
	return alarmingLogger{l.LoggerAdapter.With(fields)}
}
