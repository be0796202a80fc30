package main

import (
	"bytes"
	"compress/gzip"
	"io"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func gzipped(text string) []byte {
	var body bytes.Buffer
	w := gzip.NewWriter(&body)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return body.Bytes()
}

func TestAPackedBodyIsShownDecodedAndReplayedByteForByte(t *testing.T) {
	t.Parallel()
	o := newOperator(t, nil)
	body := gzipped("\x0a\x04EURO")
	o.park(failed(o.work, "boom", amqp.Delivery{Body: body, ContentEncoding: "gzip"}), failed(o.work, "boom", amqp.Delivery{Body: []byte("x"), ContentEncoding: "br"}))

	shown := o.run("show", "--all", "--body-format", "protobuf").stdout

	assert.Contains(t, shown, "bytes of gzip and protobuf, by field number)\n  {\n    \"1\": \"EURO\"\n  }\n")
	assert.Contains(t, shown, `shown as it is: its content encoding "br"`)
	assert.Equal(t, exitUsage, o.run("show", "--all", "--body-format", "avro").code)
	assert.Equal(t, exitUsage, o.run("show", "--all", "--proto-descriptor", "decoding.go").code)
	o.run("replay", "--search", `"1": "euro"`, "--body-format", "protobuf", "--yes")
	assert.Equal(t, body, o.Take(o.work, 1)[0].Body)
}

func TestAnEditOfAPackedBodyIsPackedAgain(t *testing.T) {
	o, _ := newEditor(t, substitute("s/EUO/EUR/"))
	o.park(failed(o.work, "boom", amqp.Delivery{MessageId: "packed", Body: gzipped(misspelt), ContentEncoding: "gzip"}))

	got := o.run("replay", "packed", "--edit", "--yes")

	require.Equal(t, exitDone, got.code, got.stderr)
	unpacked, err := gzip.NewReader(bytes.NewReader(o.Take(o.work, 1)[0].Body))
	require.NoError(t, err)
	text, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	assert.Equal(t, `{"order":42,"currency":"EUR"}`, string(text))
}
