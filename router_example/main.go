// This program sends five orders through a Watermill router with Spillway, and shows where each one ends.
// It needs a RabbitMQ at AMQP_URL; "make example" provides one.
package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"os"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

var orders = []*message.Message{
	message.NewMessage("good", []byte(`{"card": "valid"}`)),
	message.NewMessage("flaky", []byte(`{"card": "slow"}`)),
	message.NewMessage("malformed", []byte(`{"card": `)),
	message.NewMessage("failing", []byte(`{"card": "foreign"}`)),
	message.NewMessage("panicking", []byte(`{"card": "cursed"}`)),
}

func charge(msg *message.Message) error {
	var order struct{ Card string }
	if err := middleware.DecodeJSON(msg, &order); err != nil {
		return err // permanent, so it is not retried
	}
	switch {
	case order.Card == "slow" && middleware.AttemptFromCtx(msg.Context()) == 1:
		return errors.New("the bank timed out")
	case order.Card == "foreign":
		return errors.New("the currency service is down")
	case order.Card == "cursed":
		panic("no rate for this card")
	}
	return nil
}

func main() {
	if err := run(cmp.Or(os.Getenv("AMQP_URL"), "amqp://guest:guest@localhost:5672/"), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(uri string, out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	logger := watermill.NopLogger{}
	config := amqp.NewDurableQueueConfig(uri)

	// A service would keep the defaults. This run has queues of its own, so that it touches nobody else's messages.
	queue := "example-" + watermill.NewShortUUID()[:6]
	settings := preset.DefaultSettings()
	settings.Retry.InitialInterval = 100 * time.Millisecond
	settings.Topology.Error.RoutingKey, settings.Topology.Error.Queue = queue, queue+".error.queue"
	settings.Topology.DeadLetter.RoutingKey, settings.Topology.DeadLetter.Queue = queue, queue+".dlx_queue"
	report := newReport(uri, queue, settings.Topology)

	// Spillway, 1 of 3: the preset.
	rabbit, err := preset.New(config, settings, logger, preset.WithObserver(report.observe))
	if err != nil {
		return err
	}
	defer rabbit.Close()
	defer report.deleteQueues()

	// 2 of 3: its config for Watermill's subscriber.
	subscriber, err := amqp.NewSubscriber(rabbit.Config(), logger)
	if err != nil {
		return err
	}
	defer subscriber.Close()
	if err := subscriber.SubscribeInitialize(queue); err != nil {
		return err
	}

	// 3 of 3: its middleware.
	router := message.NewDefaultRouter(logger)
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler("charge", queue, subscriber, charge)

	// Spillway's publisher fails if a message reaches no queue. Give it to handlers that return messages, too.
	publisher, err := rabbit.NewPublisher()
	if err != nil {
		return err
	}
	if err := publisher.Publish(queue, orders...); err != nil {
		return err
	}

	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(ctx) }()
	waitErr := report.awaitAll(ctx)
	cancel()
	return errors.Join(waitErr, <-stopped, report.print(out))
}
