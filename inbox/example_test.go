package inbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/preset"
)

// These stand for what the service has already.
var (
	db         *sql.DB
	rabbit     *preset.Preset
	router     *message.Router
	subscriber message.Subscriber
	publisher  message.Publisher
)

// An order is charged once and has one receipt, however often it is delivered.
func Example() {
	once, err := inbox.New(context.Background(), db, inbox.Config{Dialect: inbox.Postgres})
	if err != nil {
		log.Fatal(err)
	}
	defer once.Close()

	router.AddMiddleware(rabbit.Middleware, once.Middleware)
	router.AddHandler("charge", "orders", subscriber, "receipts", publisher,
		func(msg *message.Message) ([]*message.Message, error) {
			ctx := msg.Context()
			_, err := inbox.Tx(ctx).ExecContext(ctx, "INSERT INTO charges (order_id) VALUES ($1)", string(msg.Payload))
			if err != nil {
				return nil, err
			}
			return []*message.Message{message.NewMessage(watermill.NewUUID(), msg.Payload)}, nil
		})
	if err := router.Run(context.Background()); err != nil {
		log.Print(err)
	}
}

func ExampleConfig_Schema() {
	schema, err := inbox.Config{Dialect: inbox.Postgres, Table: "billing.inbox"}.Schema()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(schema)
	// Output:
	// CREATE TABLE IF NOT EXISTS "billing"."inbox" (
	//     message_key bytea PRIMARY KEY,
	//     handler     text NOT NULL,
	//     message_id  text NOT NULL,
	//     handled_at  timestamptz NOT NULL,
	//     expires_at  timestamptz NOT NULL,
	//     outputs     bytea
	// );
	// CREATE INDEX IF NOT EXISTS "inbox_expires" ON "billing"."inbox" (expires_at);
}
