// Command inbox passes one message through an inbox, and prints whether its handler ran, and what came out.
// It is built against each release with an inbox too. Its file name says which build it is.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/spillway/spillway/inbox"
)

var version = filepath.Base(os.Args[0])

func main() {
	dialect, driver, dsn, id := os.Args[1], os.Args[2], os.Args[3], os.Args[4]
	ctx := context.Background()
	once := must(inbox.New(ctx, must(sql.Open(driver, dsn)), inbox.Config{Dialect: inbox.Dialect(dialect)}))
	defer once.Close()

	pubSub := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)
	receipts := must(pubSub.Subscribe(ctx, "receipts"))
	must(0, pubSub.Publish("orders", message.NewMessage(id, nil)))
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(exitOnError, once.Middleware)
	router.AddHandler("charge", "orders", pubSub, "receipts", pubSub, charge)
	go func() { must(0, router.Run(ctx)) }()

	receipt := <-receipts
	fmt.Printf("%s %q %q", receipt.UUID, receipt.Metadata, receipt.Payload)
}

func charge(*message.Message) ([]*message.Message, error) {
	fmt.Print("charged; ")
	receipt := message.NewMessage("receipt-of-"+version, []byte("12 €\xff"))
	receipt.Metadata.Set("raw", "\xff")
	return []*message.Message{receipt}, nil
}

func exitOnError(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) { return must(h(msg)), nil }
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(version, ": ", err)
	}
	return value
}
