package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/inbox"
	"github.com/spillway/spillway/middleware"
)

// An order is delivered twice, and its first attempt fails after the bank has been called.
// The database has one charge. The bank is called twice, and can tell by the key.
func Example() {
	db := must(sql.Open("sqlite", ":memory:"))
	defer db.Close()
	db.SetMaxOpenConns(1) // Each connection would have a memory database of its own.
	must(db.Exec("CREATE TABLE charges (order_id text)"))

	once := must(inbox.New(context.Background(), db, inbox.Config{Dialect: inbox.SQLite}))
	defer once.Close()

	handler := func(msg *message.Message) ([]*message.Message, error) {
		ctx := msg.Context()
		if _, err := inbox.Tx(ctx).ExecContext(ctx, "INSERT INTO charges VALUES (?)", string(msg.Payload)); err != nil {
			return nil, err
		}
		fmt.Println("calling the bank with the key", "charge:"+msg.UUID)
		if middleware.AttemptFromCtx(ctx) == 1 {
			return nil, errors.New("the bank's answer was lost")
		}
		return []*message.Message{message.NewMessage(watermill.NewUUID(), msg.Payload)}, nil
	}
	deliver := middleware.Retry{MaxAttempts: 2}.Middleware(once.Middleware(handler))

	first := must(deliver(message.NewMessage("4711", []byte("order-1"))))
	second := must(deliver(message.NewMessage("4711", []byte("order-1"))))

	var charges int
	if err := db.QueryRow("SELECT count(*) FROM charges").Scan(&charges); err != nil {
		log.Print(err)
	}
	fmt.Println("charges:", charges)
	fmt.Println("the same receipt:", first[0].UUID == second[0].UUID)
	// Output:
	// calling the bank with the key charge:4711
	// calling the bank with the key charge:4711
	// charges: 1
	// the same receipt: true
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
