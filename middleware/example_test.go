package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/recoverer"
)

// runOnGoChannel sends the payloads through a router one at a time, and returns when all have been acked.
func runOnGoChannel(handler message.NoPublishHandlerFunc, payloads []string, middlewares ...message.HandlerMiddleware) {
	pubSub := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	router := message.NewDefaultRouter(nil)
	// A handler's own ack comes before its outcome is reported, so the next message has to wait for more than that.
	var running sync.WaitGroup
	router.AddMiddleware(func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			running.Add(1)
			defer running.Done()
			return h(msg)
		}
	})
	router.AddMiddleware(middlewares...)
	router.AddConsumerHandler("charge", "orders", pubSub, handler)
	go func() { _ = router.Run(context.Background()) }()
	defer router.Close()
	<-router.Running()
	for _, payload := range payloads {
		_ = pubSub.Publish("orders", message.NewMessage(payload, []byte(payload)))
		running.Wait()
	}
}

func printEvent(event middleware.Event) {
	fmt.Printf("%s: %s after attempt %d (%v)\n", event.Message.UUID, event.Outcome, event.Attempts, event.Err)
}

func Example() {
	parked := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)
	defer parked.Close()

	runOnGoChannel(
		func(msg *message.Message) error {
			var amount int
			if err := middleware.DecodeJSON(msg, &amount); err != nil {
				return err
			}
			if amount > 100 {
				return errors.New("the bank is down")
			}
			return nil
		},
		[]string{"5", "500", "{"},
		middleware.Recover{
			Recoverer:       recoverer.Republish(parked, "errors"),
			PoisonRecoverer: recoverer.Reject(parked, "dead-letters"),
			Observer:        printEvent,
		}.Middleware,
		middleware.Retry{MaxAttempts: 3, InitialInterval: time.Millisecond}.Middleware,
	)
	// Output:
	// 5: handled after attempt 1 (<nil>)
	// 500: republished after attempt 3 (the bank is down)
	// {: rejected after attempt 1 (cannot decode the payload: unexpected end of JSON input)
}

func ExampleRetry() {
	retry := middleware.Retry{
		MaxAttempts:     4,
		InitialInterval: time.Millisecond,
		Multiplier:      2,
		Observer:        func(event middleware.Event) { fmt.Println("waiting", event.Wait) },
	}
	runOnGoChannel(func(msg *message.Message) error {
		if middleware.AttemptFromCtx(msg.Context()) < 4 {
			return errors.New("not yet")
		}
		fmt.Println("done")
		return nil
	}, []string{"order"}, retry.Middleware)
	// Output:
	// waiting 1ms
	// waiting 2ms
	// waiting 4ms
	// done
}

func ExampleRetryAfter() {
	retry := middleware.Retry{Observer: func(event middleware.Event) { fmt.Println("waiting", event.Wait) }}
	runOnGoChannel(func(msg *message.Message) error {
		if middleware.AttemptFromCtx(msg.Context()) == 1 {
			return middleware.RetryAfter(errors.New("too many requests"), 5*time.Millisecond)
		}
		return nil
	}, []string{"order"}, retry.Middleware)
	// Output: waiting 5ms
}

func ExamplePermanent() {
	err := fmt.Errorf("charging: %w", middleware.Permanent(errors.New("no such account")))
	fmt.Println(err, middleware.IsPermanent(err))
	// Output: charging: no such account true
}

func ExampleCQRSMarshaler() {
	marshaler := middleware.CQRSMarshaler(cqrs.JSONMarshaler{}) // for the Marshaler of a processor's config

	var event struct{ Amount int }
	err := marshaler.Unmarshal(message.NewMessage("order", []byte("{")), &event)
	fmt.Println(err, middleware.IsPermanent(err))
	// Output: cannot decode the payload: unexpected end of JSON input true
}

func ExampleRetryOnly() {
	runOnGoChannel(
		func(msg *message.Message) error {
			if msg.UUID == "network" {
				return &net.DNSError{Name: "bank", Err: "timeout"}
			}
			return errors.New("no such account")
		},
		[]string{"network", "other"},
		middleware.Recover{Recoverer: recoverer.Discard(), Observer: printEvent}.Middleware,
		middleware.Retry{}.Middleware,
		middleware.RetryOnly(middleware.As[net.Error]()).Middleware,
	)
	// Output:
	// network: discarded after attempt 3 (lookup bank: timeout)
	// other: discarded after attempt 1 (no such account)
}

func ExampleManualAck() {
	parked := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)
	defer parked.Close()

	runOnGoChannel(
		func(msg *message.Message) error {
			go func() {
				if msg.UUID == "valid" {
					msg.Ack()
				} else {
					middleware.Reject(msg, errors.New("the signature is wrong"))
				}
			}()
			return nil
		},
		[]string{"valid", "forged"},
		middleware.Recover{Recoverer: recoverer.Reject(parked, "dead-letters"), Observer: printEvent}.Middleware,
		middleware.ManualAck,
	)
	// Output:
	// valid: handled after attempt 1 (<nil>)
	// forged: rejected after attempt 1 (the signature is wrong)
}

func ExampleAckFirst() {
	handled := make(chan string)
	runOnGoChannel(func(msg *message.Message) error {
		go func() { handled <- fmt.Sprint(msg.UUID, ", context error: ", msg.Context().Err()) }()
		return errors.New("this brings no redelivery")
	}, []string{"page view"}, middleware.AckFirst(1))
	fmt.Println(<-handled)
	// Output: page view, context error: <nil>
}

func ExampleBatch() {
	insertAll := middleware.Batch{Size: 3, Wait: time.Minute}.Handler(func(_ context.Context, msgs []*message.Message) error {
		failures := middleware.BatchErrors{}
		for _, msg := range msgs {
			if len(msg.Payload) == 0 {
				failures[msg] = middleware.Permanent(errors.New("an empty click"))
			}
		}
		fmt.Println("one insert of", len(msgs)-len(failures), "rows")
		return failures
	})

	// A router would do this, as in router.AddConsumerHandler("store", "clicks", sub, insertAll).
	results := make([]error, 3)
	var handlers sync.WaitGroup
	for i, payload := range []string{"home", "", "cart"} {
		handlers.Go(func() { results[i] = insertAll(message.NewMessage(strconv.Itoa(i), []byte(payload))) })
	}
	handlers.Wait()
	fmt.Println(results)
	// Output:
	// one insert of 2 rows
	// [<nil> an empty click <nil>]
}

func ExampleUnavailable() {
	bankIsBackAfter := 5
	charge := func(msg *message.Message) ([]*message.Message, error) {
		if bankIsBackAfter--; bankIsBackAfter >= 0 {
			return nil, middleware.Unavailable(errors.New("connection refused"))
		}
		fmt.Println("charged at attempt", middleware.AttemptFromCtx(msg.Context()))
		return nil, nil
	}
	retry := middleware.Retry{
		ProbeInterval: time.Millisecond,
		Observer:      func(event middleware.Event) { fmt.Println(event.Outcome) },
	}
	_, _ = retry.Middleware(charge)(message.NewMessage("order-7", nil))
	// Output:
	// paused
	// charged at attempt 1
	// resumed
}
