package preset_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

// This needs a broker. The examples of package middleware run without one.
func Example() {
	logger := watermill.NewStdLogger(false, false)
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(os.Getenv("AMQP_URL")), preset.DefaultSettings(), logger)
	if err != nil {
		log.Fatal(err)
	}
	defer rabbit.Close()

	subscriber, err := amqp.NewSubscriber(rabbit.Config(), logger) // or: rabbit.NewSubscriber()
	if err != nil {
		log.Panic(err)
	}
	router := message.NewDefaultRouter(logger)
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler("charge", "orders", subscriber, func(msg *message.Message) error {
		var order struct{ Amount int }
		if err := middleware.DecodeJSON(msg, &order); err != nil {
			return err // parked in dlx_queue at once
		}
		return errors.New("the bank is down") // tried three times, then parked in error.queue
	})
	log.Print(router.Run(context.Background()))
}

func ExampleForHandler() {
	settings := preset.DefaultSettings()
	patient := settings.Policy
	patient.DelayedRetry = []time.Duration{time.Minute, time.Hour}

	rabbit, err := preset.New(amqp.NewDurableQueueConfig(os.Getenv("AMQP_URL")), settings, nil,
		preset.ForHandler("send-mail", patient, preset.WithClassifier(middleware.NeverRetry(middleware.Is(os.ErrNotExist)))))
	if err != nil {
		log.Fatal(err)
	}
	defer rabbit.Close()
}

func ExampleParseSettings() {
	settings, err := preset.ParseSettings([]byte(`
spring.rabbitmq.listener.simple:
  retry:
    max-attempts: 5
    initial-interval: 500
spillway:
  delayed-retry: [10s, 1m]
`))
	fmt.Println(settings.Retry.MaxAttempts, settings.Retry.InitialInterval, settings.DelayedRetry, err)

	_, err = preset.ParseSettings([]byte("spillway:\n  prefech: 10"))
	fmt.Println(err)
	// Output:
	// 5 500ms [10s 1m0s] <nil>
	// invalid settings: line 2: spillway.prefech: unknown key; did you mean "prefetch"?
}

func ExampleDefinitions() {
	settings := preset.DefaultSettings()
	settings.DelayedRetry = []time.Duration{10 * time.Second}

	patient := settings.Policy
	patient.DelayedRetry = []time.Duration{time.Hour}

	config := amqp.NewDurableQueueConfig("amqp://localhost/shop")
	definitions, err := preset.Definitions(config, settings, []string{"orders"}, preset.ForHandler("send-mail", patient))
	if err != nil {
		log.Fatal(err)
	}

	// A program would write them to a file.
	var content struct{ Queues []struct{ Name string } }
	fmt.Println(json.Unmarshal(definitions, &content), content.Queues)
	// Output: <nil> [{error.queue} {dlx_queue} {orders.wait.10s} {orders.wait.1h} {orders}]
}

// Each customer's payments run in order, and sixteen customers at once. Program shop_example runs this and checks it.
func ExampleWithOrderBy() {
	settings := preset.DefaultSettings()
	settings.Concurrency, settings.Prefetch = 16, 250
	byCustomer := preset.WithOrderBy(func(msg *message.Message) string { return msg.Metadata.Get("customer") }, "payments")

	rabbit, err := preset.New(amqp.NewDurableQueueConfig(os.Getenv("AMQP_URL")), settings, nil, byCustomer)
	if err != nil {
		log.Fatal(err)
	}
	defer rabbit.Close()

	subscriber, err := rabbit.NewSubscriber()
	if err != nil {
		log.Panic(err)
	}
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(rabbit.Middleware)
	router.AddConsumerHandler("book", "payments", subscriber, func(msg *message.Message) error {
		log.Println("booking", msg.UUID, "for", msg.Metadata.Get("customer"))
		return nil
	})
	log.Print(router.Run(context.Background()))
}

func ExamplePreset_Health() {
	rabbit, err := preset.New(amqp.NewDurableQueueConfig(os.Getenv("AMQP_URL")), preset.DefaultSettings(), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer rabbit.Close()

	http.HandleFunc("/ready", func(w http.ResponseWriter, _ *http.Request) {
		if err := rabbit.Health(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
}
