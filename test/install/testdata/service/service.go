// Package service is what a user's program has in common on watermill-amqp v2 and v3.
package service

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

var ctx, stop = context.WithTimeout(context.Background(), time.Minute)

// Must ends the program on an error.
func Must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// Settings reads application.yml.
func Settings() preset.Settings {
	return Must(preset.ParseSettings(Must(os.ReadFile("application.yml"))))
}

// StopWhenParked prints the first parked message's outcome, and ends Run.
var StopWhenParked = preset.WithObserver(func(event middleware.Event) {
	if event.Destination != "" {
		fmt.Println(event.Outcome, "after", event.Attempts, "attempts")
		stop()
	}
})

// Run consumes from a queue with a handler that always fails.
func Run(queue string, subscriber message.Subscriber, reliably message.HandlerMiddleware) {
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(reliably)
	router.AddConsumerHandler("charge", queue, subscriber, func(*message.Message) error { return errors.New("the bank is down") })
	Must(0, router.Run(ctx))
}
