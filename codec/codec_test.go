package codec_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tinylib/msgp/msgp"
	"golang.org/x/text/encoding/unicode"

	"github.com/spillway/spillway/codec"
)

func packed(newWriter func(io.Writer) io.WriteCloser, text []byte) []byte {
	var body bytes.Buffer
	w := newWriter(&body)
	_, _ = w.Write(text)
	_ = w.Close()
	return body.Bytes()
}

func gzipped(text []byte) []byte {
	return packed(func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }, text)
}

func zstded(text []byte) []byte {
	return packed(func(w io.Writer) io.WriteCloser {
		encoder, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))
		return encoder
	}, text)
}

func newSet(t *testing.T, config codec.Config) *codec.Set {
	set, err := codec.New(config)
	require.NoError(t, err)
	return set
}

// edit returns the body in which old is replaced.
func edit(t *testing.T, body codec.Body, old, replacement string) []byte {
	t.Helper()
	require.NoError(t, body.Err)
	require.Contains(t, string(body.Text), old)
	edited, err := body.Encode(bytes.Replace(body.Text, []byte(old), []byte(replacement), 1))
	require.NoError(t, err)
	return edited
}

func TestABodyIsReadAndWrittenAsItsMessageDeclares(t *testing.T) {
	t.Parallel()
	text := []byte(`{"name":"Müller"}`)
	utf16 := func(order unicode.Endianness) []byte {
		body, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().Bytes(text)
		return body
	}
	latin1 := []byte("{\"name\":\"M\xfcller\"}")
	messagePack := msgp.AppendString(msgp.AppendString(msgp.AppendMapHeader(nil, 1), "name"), "Müller")
	for name, d := range map[string]amqp.Delivery{
		"plain":             {Body: text, ContentEncoding: "UTF-8"},
		"gzip":              {Body: gzipped(text), ContentEncoding: "gzip"},
		"deflate":           {Body: packed(func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }, text), ContentEncoding: "deflate"},
		"zstd":              {Body: zstded(text), ContentEncoding: "zstd"},
		"little-endian":     {Body: utf16(unicode.LittleEndian), ContentType: "application/json; charset=utf-16"},
		"big-endian":        {Body: utf16(unicode.BigEndian), ContentType: "application/json; charset=UTF-16"},
		"as Spring writes":  {Body: gzipped(latin1), ContentEncoding: "gzip:ISO-8859-1"},
		"MessagePack, zstd": {Body: zstded(messagePack), ContentType: "application/x-msgpack", ContentEncoding: "zstd"},
	} {
		var set *codec.Set
		body := set.Decode(d)
		assert.Equal(t, string(text), strings.TrimPrefix(string(body.Text), "\ufeff"), name)
		d.Body = edit(t, body, "Müller", "Möller")
		assert.Equal(t, `{"name":"Möller"}`, strings.TrimPrefix(string(set.Decode(d).Text), "\ufeff"), name)
	}
}

func TestABodyThatCannotBeDecodedIsLeftAsItIsWithTheReason(t *testing.T) {
	t.Parallel()
	huge := make([]byte, 16<<20+1)
	for reason, d := range map[string]amqp.Delivery{
		"cannot be read as gzip":                               {Body: []byte("this is plain text"), ContentEncoding: "gzip"},
		"as gzip: it unpacks to more than the limit of 16 MiB": {Body: gzipped(huge), ContentEncoding: "gzip"},
		"as zstd: it unpacks to more than the limit of 16 MiB": {Body: zstded(huge), ContentEncoding: "zstd"},
		"limit of 1 MiB":    {Body: huge, ContentType: "application/protobuf"},
		`"br" is none of`:   {Body: []byte("x"), ContentEncoding: "br"},
		`charset "klingon"`: {Body: []byte("x"), ContentType: "text/plain; charset=klingon"},
		"as MessagePack":    {Body: []byte{0xdd, 0xff, 0xff, 0xff, 0xff}, ContentType: "application/msgpack"},
		"as protobuf":       {Body: []byte{0x0a, 0x7f}, ContentType: "application/x-protobuf"},
	} {
		body := newSet(t, codec.Config{}).Decode(d)
		assert.ErrorContains(t, body.Err, reason)
		assert.True(t, bytes.Equal(d.Body, body.Text), reason)
	}
}

func TestAFormatStandsInOnlyWhereAMessageDeclaresNone(t *testing.T) {
	t.Parallel()
	d := amqp.Delivery{Body: gzipped([]byte{0x08, 0x07})}
	assert.Empty(t, newSet(t, codec.Config{}).Decode(d).Steps, "nothing is guessed")

	set := newSet(t, codec.Config{Format: "gzip, protobuf"})
	assert.Equal(t, `{"1":7}`, string(set.Decode(d).Text))
	for _, d := range []amqp.Delivery{
		{Body: gzipped([]byte("{}")), ContentType: "application/json", ContentEncoding: "gzip"},
		{Body: []byte("{}"), ContentType: "application/json", ContentEncoding: "identity"},
	} {
		body := set.Decode(d)
		assert.NoError(t, body.Err)
		assert.Equal(t, "{}", string(body.Text))
	}
	_, err := codec.New(codec.Config{Format: "avro"})
	assert.ErrorContains(t, err, `"avro" is no format`)
}

func TestAnEditOfMessagePackKeepsTheTypesThatJSONLacks(t *testing.T) {
	t.Parallel()
	build := func(price float32, note string) []byte {
		body := msgp.AppendMapHeader(nil, 4)
		body = msgp.AppendFloat32(msgp.AppendString(body, "price"), price)
		body = msgp.AppendBytes(msgp.AppendString(body, "token"), []byte{0, 0xff})
		body = msgp.AppendTimeExt(msgp.AppendString(body, "at"), time.Unix(1772366400, 0))
		return msgp.AppendString(msgp.AppendInt16(msgp.AppendArrayHeader(msgp.AppendString(body, "list"), 2), -300), note)
	}
	body := newSet(t, codec.Config{}).Decode(amqp.Delivery{Body: build(2, "a<b"), ContentType: "application/msgpack"})

	assert.Equal(t, build(3, "a<b"), edit(t, body, `"price":2`, `"price":3`))
	assert.Equal(t, build(2, "a<c"), edit(t, body, `b"]`, `c"]`))
	for old, renamed := range map[string]string{"price": "total", "token": "proof", "at": "on"} {
		want := bytes.Replace(build(2, "a<b"), msgp.AppendString(nil, old), msgp.AppendString(nil, renamed), 1)
		assert.Equal(t, want, edit(t, body, `"`+old+`"`, `"`+renamed+`"`), old)
	}

	countAndSum := func(count int) []byte {
		return msgp.AppendFloat64(msgp.AppendInt(msgp.AppendArrayHeader(nil, 2), count), 0)
	}
	body = newSet(t, codec.Config{}).Decode(amqp.Delivery{Body: countAndSum(0), ContentType: "application/msgpack"})
	assert.Equal(t, countAndSum(5), edit(t, body, "[0", "[5"))
}

func TestAnEditIsRefusedACharacterThatItsCharsetLacks(t *testing.T) {
	t.Parallel()
	for charset, text := range map[string]string{"ISO-8859-1": "5 €", "us-ascii": "Müller"} {
		body := newSet(t, codec.Config{}).Decode(amqp.Delivery{Body: []byte("plain"), ContentType: "text/plain; charset=" + charset})
		require.NoError(t, body.Err)
		_, err := body.Encode([]byte(text))
		assert.ErrorContains(t, err, strings.ToLower(charset))
	}
}

func TestACodecOfTheServicesOwnGetsTheUnpackedBodyAndMayPanic(t *testing.T) {
	t.Parallel()
	set := newSet(t, codec.Config{Codecs: map[string]codec.Codec{"application/avro": {Decode: func(in codec.Input) ([]byte, error) {
		if in.Header("schema") == "" {
			panic(string(in.Body))
		}
		return fmt.Appendf(nil, "%s %s %s", in.Type, in.Header("schema"), in.Body), nil
	}}}})
	d := amqp.Delivery{Body: gzipped([]byte("secret")), ContentEncoding: "gzip", ContentType: "application/avro", Type: "order"}
	assert.EqualError(t, set.Decode(d).Err, "it cannot be read as application/avro: the codec panicked")

	d.Headers = amqp.Table{"schema": int32(7)}
	assert.Equal(t, "order 7 secret", string(set.Decode(d).Text))
	_, err := set.Decode(d).Encode(nil)
	assert.ErrorContains(t, err, "only reads")
}

func FuzzAnUnchangedTextEncodesToABodyThatReadsTheSame(f *testing.F) {
	f.Add([]byte{0x81, 0xa1, 'a', 0x92, 1, 0xc3}, true)
	f.Add([]byte{0x08, 0x96, 1, 0x12, 2, 8, 1, 0x08, 2, 0x1d, 1, 0, 0, 0}, false)
	f.Fuzz(func(t *testing.T, stored []byte, isMessagePack bool) {
		d := amqp.Delivery{Body: stored, ContentType: map[bool]string{true: "application/msgpack", false: "application/protobuf"}[isMessagePack]}
		set := newSet(t, codec.Config{})
		body := set.Decode(d)
		var err error
		if d.Body, err = body.Encode(body.Text); err == nil {
			require.Equal(t, string(body.Text), string(set.Decode(d).Text))
		}
	})
}
