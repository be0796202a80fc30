package recoverer_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/spillway/spillway/recoverer"
)

// failure is what middleware.Recover hands to a recoverer.
var failure = recoverer.Failure{
	Message:  message.NewMessage("order-7", []byte("payload")),
	Handler:  "charge",
	Err:      errors.New("the bank is down"),
	Kind:     recoverer.Exhausted,
	Attempts: 3,
}

func ExampleRepublish() {
	pubSub := gochannel.NewGoChannel(gochannel.Config{}, nil)
	defer pubSub.Close()
	parked, _ := pubSub.Subscribe(context.Background(), "errors")

	verdict, err := recoverer.Republish(pubSub, "errors").Recover(context.Background(), failure)
	fmt.Println(verdict.Outcome, verdict.Destination, err)

	msg := <-parked
	fmt.Println(msg.UUID, msg.Metadata.Get("x-exception"), msg.Metadata.Get("spillway-attempts"), msg.Metadata.Get("spillway-format"))
	// Output:
	// republished errors <nil>
	// order-7 the bank is down 3 1
}

func ExampleFunc() {
	toDatabase := recoverer.Func(func(_ context.Context, failure recoverer.Failure) (recoverer.Verdict, error) {
		fmt.Println("storing", failure.Message.UUID)
		return recoverer.Verdict{Outcome: recoverer.Republished, Destination: "table failed_orders"}, nil
	})

	verdict, _ := toDatabase.Recover(context.Background(), failure)
	fmt.Println(verdict.Outcome, "to", verdict.Destination)
	// Output:
	// storing order-7
	// republished to table failed_orders
}

func ExampleChain() {
	broken := gochannel.NewGoChannel(gochannel.Config{}, nil)
	_ = broken.Close()

	chain := recoverer.Chain(recoverer.Republish(broken, "errors"), recoverer.Requeue())

	verdict, _ := chain.Recover(context.Background(), failure)
	fmt.Println(verdict.Outcome, "because:", verdict.RecoverErr)
	// Output: requeued because: cannot publish to topic "errors": Pub/Sub closed
}
