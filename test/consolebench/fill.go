package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway/spillway/errorqueue"
	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/wire"
)

const (
	queue  = "error.queue"
	origin = "payments"
)

// reasons all name the order, so that no two errors are the same.
var reasons = []string{
	`charge order %d: Post "https://bank.example/v2/charges": connection refused`,
	"charge order %d: context deadline exceeded",
	"charge order %d: no exchange rate for the currency",
}

var groupID = errorqueue.Message{Origin: origin, Error: fmt.Sprintf(reasons[0], 1)}.GroupID()

// fill parks the messages, and returns the broker's version.
func fill(url string, o options) (version any, err error) {
	connection, err := amqp.Dial(url)
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	channel, err := connection.Channel()
	if err != nil {
		return nil, err
	}
	arguments := amqp.Table{"x-queue-type": o.queueType}
	if o.queueType == "quorum" {
		arguments["x-delivery-limit"] = int64(math.MaxInt32)
	}
	if _, err := channel.QueueDeclare(queue, true, false, false, false, arguments); err != nil {
		return nil, err
	}
	if err := channel.Confirm(false); err != nil {
		return nil, err
	}
	start := time.Now().Add(-time.Hour)
	for i := range o.messages {
		msg := parked(i, o.size, start.Add(time.Hour/time.Duration(o.messages)*time.Duration(i)))
		confirm, err := channel.PublishWithDeferredConfirmWithContext(context.Background(), "", queue, false, false, msg)
		if err != nil {
			return nil, err
		}
		if (o.messages-1-i)%1000 == 0 && !confirm.Wait() {
			return nil, errors.New("the broker refused a message")
		}
	}
	return connection.Properties["version"], nil
}

func parked(i, size int, at time.Time) amqp.Publishing {
	body := fmt.Sprintf(`{"order":%d,"customer":"cus_%06d","note":"`, i, i%50_000)
	body += strings.Repeat("x", max(size-len(body)-2, 0)) + `"}`
	failure := header.Failure{
		Queue: origin, Topic: origin, Handler: "charge-card", Kind: "exhausted", Attempts: 3,
		Error: fmt.Sprintf(reasons[i%len(reasons)], i), FirstAt: at.Add(-2 * time.Second), LastAt: at,
	}
	copied, _ := wire.Copy(amqp.Delivery{
		RoutingKey: origin, ContentType: "application/json", DeliveryMode: amqp.Persistent, Body: []byte(body),
		Headers: amqp.Table{
			"_watermill_message_uuid": watermill.NewUUID(),
			"tenant":                  fmt.Sprint("tenant-", i%100),
			"traceparent":             fmt.Sprintf("00-%032x-%016x-01", i+1, i+1),
		},
	}, 128<<10, func(headers amqp.Table) { failure.Write(headers) })
	return copied
}
