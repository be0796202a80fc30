package acceptance

import (
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
	"github.com/spillway/spillway/preset"
	"github.com/spillway/spillway/presetv3"
	"github.com/spillway/spillway/recoverer"
)

func typedHeaders() table {
	return table{
		"bool": true, "byte": uint8(1), "int8": int8(-2), "int16": int16(3), "int32": int32(4), "int64": int64(1 << 40),
		"uint16": uint16(6), "uint32": uint32(7), "float32": float32(1.5), "float64": 2.25, "nil": nil,
		"decimal": amqp091.Decimal{Scale: 2, Value: 1999}, "bytes": []byte{0, 0xff}, "time": time.Unix(1_700_000_000, 0),
		"array": []any{"a", int32(1)}, "table": table{"nested": int64(1)},
	}
}

// fussyMarshaler fails on some bodies.
type fussyMarshaler struct{ amqp.DefaultMarshaler }

func (m fussyMarshaler) Unmarshal(delivery amqp091.Delivery) (*message.Message, error) {
	switch string(delivery.Body) {
	case "garbled":
		clear(delivery.Body)
		return nil, errors.New("unknown schema")
	case "explosive":
		panic("marshaler bug")
	}
	return m.DefaultMarshaler.Unmarshal(delivery)
}

func TestHeadersOfEveryTypeReachTheHandler(t *testing.T) {
	onEachSubscriber(t, func(t *testing.T, f *fixture) {
		seen := make(chan *message.Message, 11)
		s := f.start(func(msg *message.Message) error { seen <- msg; return nil })
		odd := order("odd", typedHeaders(), table{"x-retry-count": int32(1), "x-death": []any{table{"count": int64(2)}}})
		odd.CorrelationId = "request-7"
		f.send(append([]amqp091.Publishing{odd}, numbered(10)...)...)
		f.await(recoverer.Handled, 11)
		f.finish(s)
		f.assertDepths(0, 0, 0)

		msg := <-seen
		for name, want := range map[string]string{
			"x-retry-count": "1", "x-death": `[{"count":2}]`, "bool": "true", "decimal": "19.99", "time": "2023-11-14T22:13:20Z", "nil": "",
		} {
			assert.Equal(t, want, msg.Metadata.Get(name), name)
		}
		delivery, ok := preset.DeliveryFromCtx(msg.Context())
		require.True(t, ok)
		assert.Equal(t, odd.Headers, delivery.Headers)
		assert.Equal(t, "request-7", delivery.CorrelationId)
		assert.Equal(t, f.queue, delivery.RoutingKey)
		assert.False(t, delivery.Redelivered)
		assert.Error(t, delivery.Ack(false), "the raw delivery is not the handler's to settle")
	})
}

func TestBareMessagesAreHandledAndUndecodableOnesParkedRaw(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		f.config.Marshaler = fussyMarshaler{}
		s := f.start(succeed)
		f.send(
			order("garbled", table{"schema": int32(9)}),
			amqp091.Publishing{Body: []byte("no headers")},
			amqp091.Publishing{},
			order("", table{amqp.DefaultMessageUUIDHeaderKey: int32(42)}),
			order("explosive"),
		)
		parked := f.Take(f.deadQueue, 2)
		f.await(recoverer.Handled, 3)
		f.finish(s)
		f.assertDepths(0, 0, 0)

		assert.Len(t, f.callsOf(""), 2)
		assert.Len(t, f.callsOf("42"), 1)
		assert.Empty(t, f.callsOf("garbled"))
		byBody := map[string]table{string(parked[0].Body): parked[0].Headers, string(parked[1].Body): parked[1].Headers}
		assert.Subset(t, byBody["garbled"], table{
			"schema": int32(9), "spillway-kind": "undecodable", "x-exception": "cannot decode the message: unknown schema",
		})
		assert.Contains(t, byBody["explosive"]["x-exception"], "marshaler bug")
	})
}

func TestAConfigThatIsPreparedTwiceStillParksWhatDoesNotDecode(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		f.config.Marshaler = fussyMarshaler{}
		s := f.prepare()
		var subscriber message.Subscriber
		var err error
		switch rabbit := s.rabbit.(type) {
		case *preset.Preset:
			subscriber, err = f.subscriberFor(rabbit, rabbit.Config())
		case *presetv3.Preset:
			subscriber, err = f.subscriberForV3(rabbit, rabbit.Config())
		}
		require.NoError(t, err)
		s.router.AddConsumerHandler("handler", f.topic, subscriber, succeed)
		s.run()
		f.send(order("garbled"))
		assert.Equal(t, "garbled", string(f.Take(f.deadQueue, 1)[0].Body))
		assert.Empty(t, f.callsOf("garbled"))
		assert.Empty(t, f.logged("used as it is"))
	})
}

func TestAnUndecodableMessageIsNotAckedWithoutTheMiddleware(t *testing.T) {
	for name, elsewhere := range map[string]bool{"anywhere": false, "on its handler": true} {
		t.Run(name, func(t *testing.T) {
			onEachVersion(t, func(t *testing.T, f *fixture) {
				f.config.Marshaler, f.withoutMiddleware = fussyMarshaler{}, true
				s := f.prepare()
				if elsewhere {
					s.rabbit.Middleware(message.PassthroughHandler)
				}
				s.router.AddConsumerHandler("handler", f.topic, s.subscriber, succeed)
				s.run()
				started := time.Now()
				f.send(order("garbled"))
				testbroker.Eventually(t, "it has come back", func() bool { return len(f.logged("lacks Preset.Middleware")) >= 3 })
				assert.GreaterOrEqual(t, time.Since(started), 3*pause)
				s.stop()
				f.assertDepths(1, 0, 0)
			})
		})
	}
}
