package preset_test

import (
	"errors"
	"log"
	"os"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/preset"
)

// A service that only publishes needs no router and no queue.
func ExamplePublisher() {
	rabbit, err := preset.New(amqp.NewDurablePubSubConfig(os.Getenv("AMQP_URL"), nil), preset.DefaultSettings(), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer rabbit.Close()
	pub, err := rabbit.NewPublisher()
	if err != nil {
		log.Print(err)
		return
	}

	err = pub.Publish("receipts", message.NewMessage(watermill.NewUUID(), []byte(`{"amount": 5}`)))
	switch {
	case errors.Is(err, preset.ErrUnroutable):
		log.Print("no queue is bound to the exchange")
	case errors.Is(err, preset.ErrOutcomeUnknown):
		log.Print("send it again with the same UUID, so that the consumer can tell a duplicate")
	case err != nil:
		log.Print(err)
	}
}
