package wire_test

import (
	"maps"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/header"
	"github.com/spillway/spillway/internal/wire"
)

const frame = 128 << 10

func death(queue, exchange, key string) amqp.Table {
	return amqp.Table{"queue": queue, "exchange": exchange, "routing-keys": []any{key}, "reason": "expired"}
}

func TestACopyTakesItsFirstRouteFromXDeathAndThenDropsIt(t *testing.T) {
	copied, whole := wire.Copy(amqp.Delivery{Exchange: "dlx", RoutingKey: "dead", Headers: amqp.Table{
		"x-death":             []any{death("later", "relay", "b"), "junk", death("orders", "shop", "a")},
		"x-first-death-queue": "orders", "x-last-death-reason": "expired", "x-delivery-count": int64(3), "x-acquired-count": int64(3),
		"BCC": []any{"spy"},
	}}, frame, nil)

	assert.True(t, whole)
	assert.Equal(t, amqp.Table{
		"x-original-exchange": "shop", "x-original-rk": "a", "x-original-routingKey": "a",
		"spillway-format": "1", "spillway-bcc": []any{"spy"},
	}, copied.Headers)
}

func TestTheBrokersRecordOutranksAForgedOrigin(t *testing.T) {
	failure := wire.ParkedFailure(amqp.Table{"spillway-queue": "victim", "x-death": []any{death("orders", "", "orders")}})
	assert.Equal(t, "orders", failure.Queue)
}

func TestFrameSizeIsNeverUnderWhatTheClientWrites(t *testing.T) {
	// Tag, and then the value's own bytes.
	for size, values := range map[int][]any{
		1: {nil}, 2: {true, int8(1), uint8(1)}, 3: {int16(1), uint16(1)}, 5: {1, int32(1), uint32(1), float32(1), "", []any{}, amqp.Table{}},
		6: {amqp.Decimal{}}, 9: {int64(1), 1.5, time.Now(), "four", []byte("four")}, 13: {amqp.Table{"ab": int32(1)}},
	} {
		for _, value := range values {
			grown := wire.FrameSize(amqp.Publishing{Headers: amqp.Table{"k": value}}) - wire.FrameSize(amqp.Publishing{})
			assert.Equal(t, len("k")+1+size, grown, "%T", value)
		}
	}
}

func TestACopyHasNoMoreHeadersThanTheClientCanRead(t *testing.T) {
	crowded := amqp.Table{}
	for i := range 8192 {
		crowded[strconv.Itoa(i)] = nil
	}
	copied, whole := wire.Copy(amqp.Delivery{Headers: crowded}, frame, nil)
	assert.False(t, whole)
	assert.InDelta(t, 8192-20, len(copied.Headers), 10)
	assert.Contains(t, copied.Headers, "x-original-exchange")
}

func TestTextOfValuesThatJSONCannotHold(t *testing.T) {
	assert.Equal(t, "[NaN]", wire.Text([]any{math.NaN()}))
	assert.Equal(t, "-0.05", wire.Text(amqp.Decimal{Scale: 2, Value: -5}))
}

func FuzzCopy(f *testing.F) {
	f.Add("trace", "00-ab", "the bank is down", uint16(1), uint16(1), uint16(0))
	f.Add("x-original-exchange", "é", "é\x1b\xff", uint16(65535), uint16(60000), uint16(4096))
	f.Add("x-death", "3", "", uint16(1), uint16(0), uint16(8192))
	f.Add("spillway-attempts", "-1", "x", uint16(300), uint16(9000), uint16(5000))
	f.Add(strings.Repeat("long", 100), "v", "x", uint16(1), uint16(1), uint16(0))
	f.Fuzz(func(t *testing.T, name, value, reason string, values, reasons, frameSize uint16) {
		if len(value)*int(values) > 1<<20 || len(reason)*int(reasons) > 1<<20 {
			t.Skip()
		}
		size := frame
		if frameSize >= 4096 {
			size = int(frameSize)
		}
		value, reason = strings.Repeat(value, int(values)), strings.Repeat(reason, int(reasons))
		original := amqp.Delivery{Body: []byte("body"), Exchange: "shop", RoutingKey: "eu", Headers: amqp.Table{name: value, "kept": int16(7)}}
		before := maps.Clone(original.Headers)

		failure := header.Failure{Queue: "orders", Kind: "panic", Error: reason, Stack: reason, Attempts: 3}
		copied, whole := wire.Copy(original, size, func(headers amqp.Table) { failure.Write(headers) })

		require.NoError(t, copied.Headers.Validate())
		assert.LessOrEqual(t, wire.FrameSize(copied), size-min(4096, size/4))
		assert.Equal(t, before, original.Headers)
		assert.GreaterOrEqual(t, header.Count(value), 0)
		if whole && !header.IsBookkeeping(name) && !header.IsBrokers(name) && name != "CC" && name != "BCC" {
			assert.Subset(t, copied.Headers, before)
		}

		read := wire.ParkedFailure(copied.Headers)
		assert.Equal(t, []any{"orders", "panic", 3}, []any{read.Queue, read.Kind, read.Attempts})
		assert.Equal(t, reason == "", read.Error == "")
		assert.True(t, utf8.ValidString(read.Error+read.Stack))
		assert.NotContains(t, read.Error+read.Stack, "\x1b")
	})
}
