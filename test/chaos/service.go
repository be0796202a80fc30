package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

// serviceConfig describes the program under test, which uses Spillway as any user does.
type serviceConfig struct {
	URL              string
	Settings         preset.Settings
	OwnSubscriber    bool
	AckBeforeConfirm bool
	// Work is how long a successful call takes.
	Work time.Duration
}

// attempts returns how many calls a message gets before it is parked.
func (c serviceConfig) attempts() int {
	return c.Settings.Retry.MaxAttempts * (1 + len(c.Settings.DelayedRetry))
}

type service struct {
	serviceConfig
	held sync.RWMutex
}

// serve consumes until SIGTERM.
func serve(config string) error {
	var s service
	if err := json.Unmarshal([]byte(config), &s.serviceConfig); err != nil {
		return fmt.Errorf("-service: %w", err)
	}
	go s.answerHarness()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	logger := watermill.NewStdLogger(false, false)
	var options []preset.Option
	if s.AckBeforeConfirm {
		options = append(options,
			preset.WithRecoverer(inBackground(preset.Republish)), preset.WithPoisonRecoverer(inBackground(preset.Reject)))
	}
	amqpConfig := amqp.NewDurableQueueConfig(s.URL)
	amqpConfig.Connection.Reconnect = amqp.DefaultReconnectConfig()
	amqpConfig.Connection.Reconnect.BackoffMaxInterval = time.Second
	rabbit, err := preset.New(amqpConfig, s.Settings, logger, options...)
	if err != nil {
		return err
	}
	defer rabbit.Close()

	var subscriber message.Subscriber
	if s.OwnSubscriber {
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
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler("orders", workQueue, subscriber, s.handle)
	go func() {
		<-router.Running()
		report{Ready: true}.send()
	}()
	return router.Run(ctx)
}

// answerHarness serves requests, and ends the process if the harness has gone.
func (s *service) answerHarness() {
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); {
		switch request(requests.Text()) {
		case reportVitals:
			now := ownVitals()
			report{Vitals: &now}.send()
		case holdHandlers:
			s.held.Lock()
		case releaseHandlers:
			s.held.Unlock()
		}
	}
	log.Fatal("the harness has gone")
}

func (s *service) handle(msg *message.Message) error {
	number, err := strconv.Atoi(msg.UUID)
	if err != nil {
		log.Fatalf("the handler got a message that the harness did not send: %q", msg.UUID)
	}
	s.held.RLock()
	defer s.held.RUnlock()
	this := call{Number: number}
	defer report{Call: &this}.send()

	var o order
	if err := middleware.DecodeJSON(msg, &o); err != nil {
		return err
	}
	switch {
	case o.Kind == panicking:
		panic("this order always panics")
	case o.Kind == failing:
		return errors.New("this order always fails")
	case o.Kind == flaky && middleware.AttemptFromCtx(msg.Context()) < s.attempts():
		return errors.New("this order needs its last attempt")
	}
	select {
	case <-time.After(s.Work):
		this.Succeeded = true
		return nil
	case <-msg.Context().Done():
		// Not the context's error: an interrupted database call would not return that either.
		return errors.New("the work was cut short")
	}
}

// inBackground makes the mistake that the ledger has to catch: r does its work, but the ack does not wait for the confirm.
func inBackground(r recoverer.Recoverer) recoverer.Func {
	return func(ctx context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
		go func() {
			if _, err := r.Recover(context.WithoutCancel(ctx), failure); err != nil {
				log.Printf("message %s is acked already: %v", failure.Message.UUID, err)
			}
		}()
		return recoverer.Verdict{Outcome: recoverer.Republished, Destination: "a parking queue, with luck"}, nil
	}
}
