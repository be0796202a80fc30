// Command consumer follows the script in each message's body, and prints how the message ended. It also replays, and prints definitions.
// It is built against each release too, so it uses only what the first has. Its file name says which build it is.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/recoverer"
)

var version = filepath.Base(os.Args[0])

func main() {
	switch args := os.Args[2:]; os.Args[1] {
	case "replay":
		replay(args[0], args[1])
	case "definitions":
		config, settings := amqp.NewDurableQueueConfig("amqp://127.0.0.1/"), must(preset.ParseSettings([]byte(args[1])))
		fmt.Printf("%s", must(preset.Definitions(config, settings, []string{args[0]})))
	default:
		consume(args[0], args[1], args[2], args[3])
	}
}

// replay sends the first parked message back, and prints how many it sent.
func replay(url, parkingQueue string) {
	ctx := context.Background()
	queue := must(errorqueue.Open(ctx, errorqueue.Config{URL: url, Queue: parkingQueue}))
	defer queue.Close()
	fmt.Print(len(must(queue.Replay(ctx, errorqueue.Selection{Limit: 1}, errorqueue.ReplayOptions{})).IDs))
}

// consume runs until its input ends.
func consume(url, queue, subscriberKind, settings string) {
	rabbit := must(preset.New(amqp.NewDurableQueueConfig(url), must(preset.ParseSettings([]byte(settings))), nil, preset.WithObserver(printEnd)))
	defer rabbit.Close()

	var subscriber message.Subscriber
	if subscriberKind == "spillway" {
		subscriber = must(rabbit.NewSubscriber())
	} else {
		subscriber = must(amqp.NewSubscriber(rabbit.Config(), watermill.NopLogger{}))
	}
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler("handler", queue, subscriber, followScript)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = router.Close()
	}()
	must(0, router.Run(context.Background()))
}

// followScript takes the step for this round from a body such as "release:fail today:succeed".
func followScript(msg *message.Message) error {
	delivery, _ := preset.DeliveryFromCtx(msg.Context())
	round, _ := strconv.Atoi(fmt.Sprint(delivery.Headers["x-retry-count"]))
	who, action, _ := strings.Cut(strings.Fields(string(msg.Payload))[round], ":")
	switch {
	case who != version:
		return middleware.Requeue(errors.New("it is the other version's turn"))
	case action == "fail":
		return errors.New("the bank is down")
	case action == "poison":
		return middleware.Permanent(errors.New("no such account"))
	}
	return nil
}

func printEnd(event middleware.Event) {
	switch event.Outcome {
	case recoverer.Handled, recoverer.Republished, recoverer.Rejected, recoverer.Discarded:
		// The event comes before the ack, and the context ends after it.
		context.AfterFunc(event.Message.Context(), func() {
			fmt.Printf("%s = %s %s after %d\n", event.Message.Payload, version, event.Outcome, event.Attempts)
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(version, ": ", err)
	}
	return value
}
