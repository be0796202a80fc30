package acceptance

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/middleware"
	"github.com/spillway/spillway/preset"
)

// The files in testdata are what format 1 leaves in a broker. They never change: a new format gets new files.

// stored reads a message whose headers are strings and 64-bit integers.
func stored(t *testing.T, name string) amqp091.Publishing {
	content, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	var file struct {
		Headers       table
		CorrelationID string `json:"correlation_id"`
		Body          string
	}
	require.NoError(t, json.Unmarshal(content, &file))
	for name, value := range file.Headers {
		if number, ok := value.(float64); ok {
			file.Headers[name] = int64(number)
		}
	}
	return amqp091.Publishing{Headers: file.Headers, CorrelationId: file.CorrelationID, Body: []byte(file.Body), DeliveryMode: amqp091.Persistent}
}

func TestAWaitingMessageOfFormat1ResumesWhereItWas(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		f.settings.DelayedRetry = []time.Duration{0}
		seen := make(chan *message.Message, 3)
		f.start(func(msg *message.Message) error { seen <- msg; return errDown })
		f.send(stored(t, "waiting.v1.json"))

		msg := testbroker.Receive(t, seen)
		delivery, _ := preset.DeliveryFromCtx(msg.Context())
		assert.Equal(t, 4, middleware.AttemptFromCtx(msg.Context()))
		assert.Equal(t, message.Metadata{"traceparent": "00-ab"}, msg.Metadata)
		assert.Equal(t, []string{"order-7", "shop", "orders.eu", "600000"}, []string{msg.UUID, delivery.Exchange, delivery.RoutingKey, delivery.Expiration})
		assert.Subset(t, f.Take(f.errorQueue, 1)[0].Headers,
			table{"spillway-attempts": int64(6), "x-retry-count": int64(1), "spillway-first-failed-at": "2026-12-25T10:00:00.25Z"})
	})
}

func TestAParkedMessageOfFormat1TellsItsWholeStory(t *testing.T) {
	t.Parallel()
	headers := stored(t, "parked.v1.json").Headers
	assert.Equal(t, header.Failure{
		Queue: "orders", Topic: "shop", Handler: "charge", Kind: "panic", Error: "panic: boom", Stack: "goroutine 7 [running]:\nmain.charge()",
		Attempts: 6, FirstAt: time.Date(2026, 12, 25, 10, 0, 0, 250e6, time.UTC), LastAt: time.Date(2026, 12, 25, 10, 0, 14, 500e6, time.UTC),
	}, wire.ParkedFailure(headers))
	exchange, key := wire.OriginalRoute(amqp091.Delivery{Headers: headers})
	assert.Equal(t, []string{"shop", "orders.eu"}, []string{exchange, key})
}

func TestThisReleaseWritesEveryHeaderOfFormat1(t *testing.T) {
	f := on(t, spillways)
	f.settings.DelayedRetry = []time.Duration{time.Hour}
	wait := f.waitQueue("1h")
	f.start(func(*message.Message) error { panic("boom") })
	fresh := order("order-7", table{"traceparent": "00-ab"})
	fresh.Expiration = "600000"
	f.send(fresh, stored(t, "waiting.v1.json"))

	for file, queue := range map[string]string{"waiting.v1.json": wait, "parked.v1.json": f.errorQueue} {
		written := f.Take(queue, 1)[0].Headers
		for name, value := range stored(t, file).Headers {
			assert.IsType(t, value, written[name], "%s in %s", name, file)
		}
	}
}

func TestTheQueuesOfFormat1AreStillTheOnesDeclared(t *testing.T) {
	t.Parallel()
	settings := preset.DefaultSettings()
	settings.DelayedRetry, settings.CrashLimit, settings.Topology.QueueType = []time.Duration{1500 * ms, time.Minute}, 1, "quorum"
	got, err := preset.Definitions(amqp.NewDurableQueueConfig("amqp://127.0.0.1/"), settings, []string{"orders"})
	require.NoError(t, err)
	want, err := os.ReadFile("testdata/topology.v1.json")
	require.NoError(t, err)
	assert.JSONEq(t, string(want), string(got))
}
