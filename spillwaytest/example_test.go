package spillwaytest_test

import (
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/spillwaytest"
)

func Example() {
	settings := preset.DefaultSettings() // or preset.ParseSettings, with the service's own file
	settings.DelayedRetry = []time.Duration{time.Hour}
	charge := func(*message.Message) error { return errors.New("the bank is down") }

	result, err := spillwaytest.Kit{Settings: settings}.RunConsumer(charge, message.NewMessage("order-7", nil))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Outcome, "to", result.Destination, "after", result.Attempts, "attempts:", result.Err)
	fmt.Println(result.Waits)
	// Output:
	// republished to error.queue after 6 attempts: the bank is down
	// [1s 1s 1h0m0s 1s 1s]
}

// An outage costs the message no attempt, and the handler's receipt is published once it is over.
func ExampleKit_Run() {
	failures := 5
	charge := func(msg *message.Message) ([]*message.Message, error) {
		if failures--; failures >= 0 {
			return nil, middleware.Unavailable(errors.New("the bank is down"))
		}
		return []*message.Message{message.NewMessage("receipt for "+msg.UUID, nil)}, nil
	}

	result, err := spillwaytest.Kit{Settings: preset.DefaultSettings()}.Run(charge, message.NewMessage("order-7", nil))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Outcome, "in call", result.Calls, "which was attempt", result.Attempts)
	fmt.Println(result.Outputs[0].UUID)
	// Output:
	// handled in call 6 which was attempt 1
	// receipt for order-7
}
